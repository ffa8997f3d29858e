# `scripts/package image` puts this file beside the root file system that it copies: the binary, the C
# library that it was linked with, and Mozilla's certificate authorities.
FROM scratch

LABEL org.opencontainers.image.title="duraton-kafka" \
      org.opencontainers.image.description="Sends the records of Kafka topics to Duraton as events"

COPY rootfs/ /

# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/duraton-kafka"]
