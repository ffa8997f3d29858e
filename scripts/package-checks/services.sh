# shellcheck shell=bash
# What each check starts with: Kafka at kafka:9093, behind TLS and SCRAM or Kerberos, and a stand-in for
# Duraton at https://duraton:6770. The first argument is an empty directory to work in.
#
# scripts/check-package runs each check as root in new namespaces, so nothing needs clearing away.
set -euo pipefail
checks=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/prerequisites.sh
. "$checks/../prerequisites.sh"
(($$ == 1)) || die "this is a part of scripts/check-package: run that"
mount -t tmpfs tmpfs "$1"
cd "$1"
umask 022
ip link set lo up

step() {
    echo "  $*" >&2
}

# Runs a command until it succeeds.
await() {
    local deadline=$((SECONDS + 120))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || die "waited in vain for: $*"
        sleep 0.2
    done
}

# Whether the command after the first argument prints that.
prints() {
    [[ $("${@:2}") == "$1" ]]
}

expect() {
    prints "$@" || die "expected '$1' of: ${*:2}"$'\n'"and got: $("${@:2}")"
}

fails() {
    ! "$@" || die "this should have failed: $*"
}

produce() {
    kcat -b 127.0.0.1:9092 -P -t orders
}

accepted() {
    cut -d ' ' -f 1 accepted | sort -u | wc -l
}

# Produces this many records of 1 KB, and waits until Duraton has every one so far.
produced=0
expect_delivery() {
    seq -f "\"%01000.0f\"" "$1" | produce
    produced=$((produced + $1))
    await prints "$produced" accepted
}

repeats() {
    echo $(($(wc -l <accepted) - $(accepted)))
}

# Writes the secrets that the services expect into a directory.
write_secrets() {
    echo the-key >"$1/api-key"
    echo the-password >"$1/kafka-password"
    install -m 644 orders.keytab "$1"
}

echo '127.0.0.1 localhost kafka duraton' >hosts
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kafka -addext subjectAltName=DNS:kafka,DNS:duraton \
    -addext basicConstraints=critical,CA:FALSE -keyout server.key -out server.crt 2>/dev/null
cat server.key server.crt >server.pem

cat >krb5.conf <<END
[libdefaults]
default_realm = EXAMPLE.TEST
dns_canonicalize_hostname = false
qualify_shortname = ""
[realms]
EXAMPLE.TEST = {
    kdc = 127.0.0.1
    database_name = $PWD/principals
    key_stash_file = $PWD/stash
}
END
export KRB5_CONFIG=$PWD/krb5.conf KRB5_KDC_PROFILE=$PWD/krb5.conf
kdb5_util create -s -P the-master-key >/dev/null
for principal in kafka/kafka orders; do
    kadmin.local addprinc -randkey "$principal"
    kadmin.local ktadd -k "$PWD/${principal%/*}.keytab" "$principal" >/dev/null
done
krb5kdc -n 2>/dev/null &

of_broker="useKeyTab=true storeKey=true keyTab=\"$PWD/kafka.keytab\" principal=\"kafka/kafka\""
JDK_JAVA_OPTIONS=-Djava.security.krb5.conf=$KRB5_CONFIG "$checks/../kafka" run 4.4.0 broker 9092 9094 \
    listeners=PLAINTEXT://127.0.0.1:9092,SASL_SSL://127.0.0.1:9093,CONTROLLER://127.0.0.1:9094 \
    advertised.listeners=PLAINTEXT://127.0.0.1:9092,SASL_SSL://kafka:9093 \
    listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT \
    ssl.keystore.type=PEM "ssl.keystore.location=$PWD/server.pem" sasl.enabled.mechanisms=SCRAM-SHA-512,GSSAPI \
    sasl.kerberos.service.name=kafka \
    "listener.name.sasl_ssl.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required $of_broker;" \
    'listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;' \
    -- --add-scram 'SCRAM-SHA-512=[name=orders,password=the-password]' &>broker.log &
broker=$!
python3 "$checks/duraton.py" server.pem >accepted &
until kcat -b 127.0.0.1:9092 -L &>/dev/null; do
    kill -0 "$broker" 2>/dev/null || die "the broker ended: $(cat broker.log)"
    sleep 0.2
done
for topic in orders orders.poison; do
    "$checks/../kafka" tool 4.4.0 org.apache.kafka.tools.TopicCommand --bootstrap-server 127.0.0.1:9092 \
        --create --topic "$topic" --partitions 4 >/dev/null
done
