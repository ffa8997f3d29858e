//! The settings for how a schema registry is reached.

use crate::config::{Kind, Secrecy, Setting, Subject};

settings! {
    REGISTRY_URL {
        flag: "schema-registry",
        key: Some("schemaRegistry.url"),
        value_name: "URL",
        subject: Subject::Registry,
        secrecy: Secrecy::Address,
        summary: "The schema registry's URL",
        details: "The base of an API like Confluent's, for values and keys whose format is \
            registry or auto. A login in it is sent as Basic authentication, and is never logged. \
            While the registry fails, records with a schema that has not been fetched wait.",
    }
    REGISTRY_LOGIN {
        flag: "schema-registry-login",
        key: Some("schemaRegistry.login"),
        value_name: "USER:PASSWORD",
        subject: Subject::Registry,
        secrecy: Secrecy::NoFlag,
        summary: "The registry's login, as USER:PASSWORD",
        details: "It is sent as Basic authentication. It has no flag, because other users can \
            read a command line.",
    }
    REGISTRY_LOGIN_FILE {
        flag: "schema-registry-login-file",
        key: Some("schemaRegistry.loginFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Registry,
        summary: "Read the registry's USER:PASSWORD here",
        details: "The file is read again for each request, so a new login needs no restart.",
    }
    REGISTRY_TOKEN {
        flag: "schema-registry-token",
        key: Some("schemaRegistry.token"),
        value_name: "TOKEN",
        subject: Subject::Registry,
        secrecy: Secrecy::NoFlag,
        summary: "A bearer token for the registry",
        details: "It has no flag, because other users can read a command line.",
    }
    REGISTRY_TOKEN_FILE {
        flag: "schema-registry-token-file",
        key: Some("schemaRegistry.tokenFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Registry,
        summary: "Read the registry's bearer token here",
        details: "The file is read again for each request, so a new token needs no restart.",
    }
    REGISTRY_HEADER {
        flag: "schema-registry-header",
        key: Some("schemaRegistry.headers"),
        kind: Kind::Repeated,
        joiner: Some(": "),
        secrecy: Secrecy::Hidden,
        value_name: "'NAME: VALUE'",
        subject: Subject::Registry,
        summary: "Send this header to the registry",
        details: "Confluent Cloud's identity pools need target-sr-cluster and \
            Confluent-Identity-Pool-Id. Values are treated as those of --http-header are.",
    }
    REGISTRY_OAUTH_TOKEN_URL {
        flag: "schema-registry-oauth-token-url",
        key: Some("schemaRegistry.oauth.tokenUrl"),
        secrecy: Secrecy::Address,
        value_name: "URL",
        subject: Subject::Registry,
        summary: "Get the registry's tokens from this endpoint",
        details: "OAuth2 client credentials, in place of a login or a token. The registry's TLS \
            files and timeout apply to the token server too.",
    }
    REGISTRY_OAUTH_CLIENT_ID {
        flag: "schema-registry-oauth-client-id",
        key: Some("schemaRegistry.oauth.clientId"),
        value_name: "ID",
        subject: Subject::Registry,
        summary: "The OAuth2 client id for the registry",
        details: "It is sent as that of --oauth-client-id is.",
    }
    REGISTRY_OAUTH_CLIENT_SECRET {
        flag: "schema-registry-oauth-client-secret",
        key: Some("schemaRegistry.oauth.clientSecret"),
        secrecy: Secrecy::NoFlag,
        value_name: "SECRET",
        subject: Subject::Registry,
        summary: "The OAuth2 client secret for the registry",
        details: "It has no flag, because other users can read a command line.",
    }
    REGISTRY_OAUTH_CLIENT_SECRET_FILE {
        flag: "schema-registry-oauth-client-secret-file",
        key: Some("schemaRegistry.oauth.clientSecretFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Registry,
        summary: "Read the registry's client secret here",
        details: "The file is read again for each token, so a new secret needs no restart.",
    }
    REGISTRY_OAUTH_SCOPE {
        flag: "schema-registry-oauth-scope",
        key: Some("schemaRegistry.oauth.scope"),
        value_name: "SCOPE",
        subject: Subject::Registry,
        summary: "The scope of the registry's tokens",
        details: "Put spaces between several.",
    }
    REGISTRY_OAUTH_AUDIENCE {
        flag: "schema-registry-oauth-audience",
        key: Some("schemaRegistry.oauth.audience"),
        value_name: "AUDIENCE",
        subject: Subject::Registry,
        summary: "The audience of the registry's tokens",
        details: "Some token servers need it to know which API is meant.",
    }
    REGISTRY_OAUTH_PARAM {
        flag: "schema-registry-oauth-param",
        key: Some("schemaRegistry.oauth.params"),
        kind: Kind::Repeated,
        joiner: Some("="),
        secrecy: Secrecy::Hidden,
        value_name: "NAME=VALUE",
        subject: Subject::Registry,
        summary: "Add this to the registry's token requests",
        details: "A name may repeat. Values are never logged.",
    }
    REGISTRY_CA_FILE {
        flag: "schema-registry-ca-file",
        key: Some("schemaRegistry.caFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Registry,
        summary: "Trust these authorities too for the registry",
        details: "PEM certificates, added to the system's roots. The file is read again when it \
            changes.",
    }
    REGISTRY_CERT_FILE {
        flag: "schema-registry-cert-file",
        key: Some("schemaRegistry.certFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Registry,
        summary: "The client certificate for the registry",
        details: "PEM, with any intermediates after it. It needs --schema-registry-key-file.",
    }
    REGISTRY_KEY_FILE {
        flag: "schema-registry-key-file",
        key: Some("schemaRegistry.keyFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Registry,
        summary: "The key of the certificate for the registry",
        details: "PEM, without a passphrase. It may be the certificate's file.",
    }
    REGISTRY_TIMEOUT {
        flag: "schema-registry-timeout",
        key: Some("schemaRegistry.timeout"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("10s"),
        subject: Subject::Registry,
        summary: "How long one request to the registry may take",
        details: "A request that runs out of time is retried.",
    }
}
