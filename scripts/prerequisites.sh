# shellcheck shell=bash
# Finds out what a machine lacks for building or testing, and installs it where apt can.
# Sourced by the other scripts.

# Debian's names. `present` has a probe for each.
build_packages=(
    build-essential pkg-config libssl-dev zlib1g-dev libsasl2-dev libkrb5-dev libsasl2-modules-gssapi-mit
)
test_packages=(
    default-jre-headless default-jdk-headless maven python3 python3-venv runit mandoc shellcheck openssl kcat
    prometheus systemd krb5-kdc krb5-admin-server faketime
)
# Each would start a server of its name on every interface, now and at each boot. The tests run their own.
server_packages=(prometheus krb5-kdc krb5-admin-server)

# rustup's directory is missing from PATH under sudo, and in the shell that installed it.
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

have() {
    local program
    for program; do
        command -v "$program" >/dev/null || return 1
    done
}

java_is_recent() {
    [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

has_gssapi_plugin() {
    local dir
    for dir in "$(pkg-config --variable=libdir libsasl2)" /usr/lib/*-linux-* /usr/lib64 /usr/lib; do
        compgen -G "$dir/sasl2/libgssapiv2.*" && return
    done
}

# Probes for the thing itself and not for its package, so that one from another source counts.
present() {
    case $1 in
    build-essential) have cc c++ make ;;
    libssl-dev) pkg-config --exists openssl ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    libsasl2-dev) pkg-config --exists libsasl2 ;;
    libkrb5-dev) pkg-config --exists krb5 ;;
    libsasl2-modules-gssapi-mit) has_gssapi_plugin ;;
    krb5-kdc) PATH=$PATH:/usr/sbin have krb5kdc kdb5_util kinit ;;
    krb5-admin-server) PATH=$PATH:/usr/sbin have kadmin.local ;;
    systemd) have systemd-analyze ;;
    default-jre-headless) java_is_recent ;;
    default-jdk-headless) have javac keytool ;;
    maven) have mvn ;;
    python3) python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    runit) have runsv sv chpst svlogd ;;
    prometheus) have prometheus promtool ;;
    *) have "$1" ;;
    esac >/dev/null 2>&1
}

describe() {
    case $1 in
    build-essential) echo "a C compiler, a C++ compiler and make" ;;
    libssl-dev) echo "OpenSSL's headers, where pkg-config finds them" ;;
    zlib1g-dev) echo "zlib's headers, where pkg-config finds them" ;;
    libsasl2-dev) echo "Cyrus SASL's headers, where pkg-config finds them" ;;
    libkrb5-dev) echo "MIT Kerberos's headers, where pkg-config finds them" ;;
    libsasl2-modules-gssapi-mit) echo "Cyrus SASL's GSSAPI plugin" ;;
    krb5-kdc) echo "MIT Kerberos's KDC, with kdb5_util and kinit" ;;
    krb5-admin-server) echo "MIT Kerberos's kadmin.local" ;;
    systemd) echo "systemd-analyze" ;;
    default-jre-headless) echo "Java 17 or later, as the first java on PATH" ;;
    default-jdk-headless) echo "a JDK, with javac and keytool" ;;
    python3) echo "Python 3.11 or later, which Duraton's SDK needs" ;;
    python3-venv) echo "Python's venv and ensurepip modules" ;;
    prometheus) echo "Prometheus, with promtool" ;;
    *) echo "$1" ;;
    esac
}

apt_install() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive) server held_back=() status=0
    if ((EUID != 0)); then
        have sudo || die "as root, run: apt-get install $*"
        as_root=(sudo "${as_root[@]}")
    fi
    local apt=("${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=120)
    echo "Installing $*" >&2
    # One dead third-party source fails the update, though the lists that matter have arrived.
    "${apt[@]}" update >&2 || true

    for server in "${server_packages[@]}"; do
        if [[ " $* " == *" $server "* && -d /run/systemd/system ]] && ! systemctl cat "$server" &>/dev/null; then
            "${as_root[@]}" systemctl --quiet mask --runtime "$server" && held_back+=("$server")
        fi
    done
    "${apt[@]}" install -y --no-install-recommends "$@" >&2 || status=$?
    if ((${#held_back[@]})); then
        "${as_root[@]}" systemctl --quiet unmask --runtime "${held_back[@]}"
        "${as_root[@]}" systemctl --quiet disable "${held_back[@]}"
    fi
    return "$status"
}

# Returns once every named package is present, or ends the script with a list of what to install.
need() {
    local package missing=() still_missing=()
    for package; do
        present "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if have apt-get; then
        apt_install "${missing[@]}" || echo "apt-get could not install them all." >&2
        hash -r
    fi
    for package in "${missing[@]}"; do
        present "$package" || still_missing+=($'\n'"  $(describe "$package")")
    done
    ((${#still_missing[@]} == 0)) || die "install these, then run it again:" "${still_missing[@]}"
}

need_build_tools() {
    need "${build_packages[@]}"
}

need_test_tools() {
    need "${build_packages[@]}" "${test_packages[@]}"
}

under_sudo() {
    ((EUID == 0)) && [[ ${SUDO_USER:-root} != root ]] && have sudo
}

# Under sudo, Rust belongs to the user who called it, and so should all that a build writes.
as_caller() {
    if under_sudo; then
        # shellcheck disable=SC2016 # HOME is the caller's, so the inner shell expands it.
        sudo -u "$SUDO_USER" -H sh -c 'PATH=$HOME/.cargo/bin:$PATH exec "$@"' sh "$@"
    else
        "$@"
    fi
}

# Starts the script again, with these arguments, as the user who called sudo. Does nothing otherwise.
leave_sudo() {
    if under_sudo; then
        as_caller "$@"
        exit
    fi
}

need_cargo() {
    as_caller cargo --version >/dev/null 2>&1 || die "Rust is missing: https://rustup.rs installs it"
}

# Makes the directory a Python environment with the requirements that follow, unless it is one already.
need_venv() {
    local venv=$1
    shift
    [[ $(cat "$venv/installed" 2>/dev/null) != "$*" ]] || return 0
    echo "Installing $*" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$venv/installed"
}

jq_is_right() {
    [[ $(jq --version 2>/dev/null) == jq-1.8* ]]
}

# The tests compare expressions with jq 1.8, which few distributions have yet. Puts it on PATH.
need_jq() {
    jq_is_right && return
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/duraton-kafka/jq installer
    PATH=$prefix/bin:$PATH
    jq_is_right && return
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        echo "Installing jq 1.8 from conda-forge" >&2
        rm -rf "$prefix"
        "$installer" create --quiet --yes --prefix "$prefix" --override-channels \
            --channel conda-forge 'jq=1.8' >&2 || continue
        hash -r
        jq_is_right && return
    done
    die "put jq 1.8 on PATH, or micromamba or conda to install it, then run it again"
}

need_rust_linters() {
    if ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
        have rustup || die "install rustfmt and clippy for your Rust, then run it again"
        rustup component add rustfmt clippy
    fi
}
