# shellcheck shell=bash
# Boots the system in the archive that the second argument names, with systemd as its first process.
# Its files are in ./machine. It shares the network of services.sh, and trusts their certificate.
# shellcheck source=scripts/package-checks/services.sh
. "$(dirname "${BASH_SOURCE[0]}")/services.sh"

mkdir machine
tar -C machine -xf "$2"
cp hosts krb5.conf machine/etc
cp server.crt machine/usr/local/share/ca-certificates
chroot machine update-ca-certificates &>/dev/null

options=(--quiet --boot --directory machine --register=no --console=passive --link-journal=no)
# With no systemd outside, there is nobody to ask for a unit.
[[ -d /run/systemd/system ]] || options+=(--keep-unit)
systemd-nspawn "${options[@]}" </dev/null &>machine.log &
nspawn=$!
await grep -q . "/proc/$nspawn/task/$nspawn/children"

inside() {
    local init
    read -r init _ <"/proc/$nspawn/task/$nspawn/children" || true
    nsenter --target "$init" --mount --uts --ipc --pid env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"
}

shut_down() {
    (($? == 0)) || inside journalctl --no-pager -n 40 -u 'duraton-kafka@*' >&2 || cat machine.log >&2
    if kill "$nspawn"; then wait "$nspawn" || true; fi
}
trap shut_down EXIT
await prints active inside systemctl is-active multi-user.target

unit=duraton-kafka@orders
config=machine/etc/duraton-kafka/orders.yaml

# One of the unit's properties.
shown() {
    inside systemctl show --value --property "$1" "$unit"
}

# The arguments are further lines under `duraton:`.
configure() {
    cat >"$config" <<END
kafka:
  security.protocol: sasl_ssl
  sasl.mechanism: SCRAM-SHA-512
  sasl.username: orders
  sasl.password: \${file:kafka-password}
duraton:
  brokers: kafka:9093
  group: orders-to-duraton
  topics: orders
  url: https://duraton:6770
  apiKeyFile: api-key
END
    (($# == 0)) || printf '  %s\n' "$@" >>"$config"
}

expect_service() {
    step "systemd runs it as its own user, within the unit's limits"
    write_secrets machine/etc/duraton-kafka
    configure
    expect '' inside sh -c "systemd-analyze verify --man=no $unit.service 2>&1"
    inside systemctl --quiet enable --now "$unit"
    expect_delivery 10
    await prints 'partitions: 4 idle' shown StatusText
    expect duraton-kafka inside stat -c %U "/proc/$(shown MainPID)"
    inside grep -qP '^Seccomp:\t2' "/proc/$(shown MainPID)/status"

    step "a reload takes effect, and a refused one fails"
    configure 'app: reloaded'
    inside systemctl reload "$unit"
    expect_delivery 10
    expect 10 grep -c reloaded accepted
    configure 'log.format: json'
    fails inside systemctl --quiet reload "$unit"
    expect_delivery 10
    expect 0 shown NRestarts

    step "it logs in with a keytab"
    configure
    sed -i 's/SCRAM-SHA-512/GSSAPI/; /sasl.username/d; s|sasl.password.*|sasl.kerberos.keytab: /etc/duraton-kafka/orders.keytab|' \
        "$config"
    inside systemctl restart "$unit"
    expect_delivery 10
    configure
}
