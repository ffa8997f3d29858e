//! What `scripts/package` makes of the binary under test. `scripts/check-package` installs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::ROOT;
use crate::support::{ConfigFile, output_of};

const UNIT: &str = "lib/systemd/system/duraton-kafka@.service";

fn text_of(command: &mut Command) -> String {
    String::from_utf8(output_of(command)).unwrap()
}

fn packager(out: &Path) -> Command {
    let mut command = Command::new(Path::new(ROOT).join("scripts/package"));
    command.args(["--binary", env!("CARGO_BIN_EXE_duraton-kafka"), "--out"]).arg(out);
    command.env("DPKG_DEB_COMPRESSOR_TYPE", "none").env("DEBEMAIL", "team@example.com");
    command
}

fn make(kind: &str, out: &Path) -> PathBuf {
    text_of(packager(out).arg(kind)).trim().into()
}

#[track_caller]
fn expect_files(top: &Path, paths: &[&str]) {
    paths.iter().for_each(|path| assert!(top.join(path).is_file(), "{path}"));
}

#[test]
fn the_package_has_its_services_and_all_under_etc_is_the_users_to_change() {
    let dir = tempfile::tempdir().unwrap();
    let (deb, top) = (make("deb", dir.path()), dir.path().join("top"));
    output_of(Command::new("dpkg-deb").arg("-R").arg(&deb).arg(&top));
    expect_files(&top, &["usr/bin/duraton-kafka", UNIT, "DEBIAN/postinst"]);
    let shared = [
        "man/man1/duraton-kafka.1.gz",
        "man/man5/duraton-kafka.5.gz",
        "bash-completion/completions/duraton-kafka",
        "zsh/vendor-completions/_duraton-kafka",
        "fish/vendor_completions.d/duraton-kafka.fish",
    ];
    expect_files(&top.join("usr/share"), &shared);

    let control = fs::read_to_string(top.join("DEBIAN/control")).unwrap();
    for part in [concat!("Version: ", env!("CARGO_PKG_VERSION")), "<team@example.com>", "libc6 (>="]
    {
        assert!(control.contains(part), "{control}");
    }
    let listing = text_of(Command::new("dpkg-deb").arg("-c").arg(&deb));
    assert!(listing.lines().all(|line| line.contains(" root/root ")), "{listing}");
    let kept = fs::read_to_string(top.join("DEBIAN/conffiles")).unwrap();
    let service =
        ["check", "finish", "log/run", "run"].map(|it| format!("/etc/sv/duraton-kafka/{it}\n"));
    assert_eq!(kept, format!("/etc/duraton-kafka/example.yaml\n{}", service.concat()));

    let mut check = Command::new(top.join("usr/bin/duraton-kafka"));
    let example = top.join("etc/duraton-kafka/example.yaml");
    output_of(check.env_clear().args(["check", "--offline", "-c"]).arg(example));
}

#[test]
fn the_tarball_is_a_prefix_whose_unit_systemd_accepts_as_hardened() {
    let dir = tempfile::tempdir().unwrap();
    let (tarball, top) = (make("tarball", dir.path()), dir.path());
    output_of(
        Command::new("tar").args(["--strip-components=1", "-xf"]).arg(tarball).arg("-C").arg(top),
    );
    let shared = [
        "man/man1/duraton-kafka.1",
        "bash-completion/completions/duraton-kafka",
        "duraton-kafka/runit/log/run",
    ];
    expect_files(&top.join("share"), &shared);

    let unit = fs::read_to_string(top.join(UNIT)).unwrap();
    assert_eq!(unit.matches("=/usr/local/bin/duraton-kafka ").count(), 2, "{unit}");
    let instance = top.join("duraton-kafka@orders.service");
    fs::write(&instance, unit.replace("/usr/local", top.to_str().unwrap())).unwrap();
    let analyze = |arguments: &[&str]| {
        let output =
            Command::new("systemd-analyze").args(arguments).arg(&instance).output().unwrap();
        // For a key or a value that it does not know, it only warns.
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !said.contains("duraton-kafka"), "{output:?}");
    };
    analyze(&["verify", "--man=no"]);
    analyze(&["security", "--offline=yes", "--threshold=20"]);
}

#[test]
fn the_image_holds_the_binary_with_its_libraries_and_replaces_only_an_earlier_image() {
    let dir = tempfile::tempdir().unwrap();
    let precious = dir.path().join("image/precious");
    fs::create_dir_all(&precious).unwrap();
    assert_eq!(packager(dir.path()).arg("image").output().unwrap().status.code(), Some(1));
    fs::remove_dir(&precious).and_then(|()| fs::remove_dir(dir.path().join("image"))).unwrap();

    let image = make("image", dir.path());
    expect_files(&image, &["Dockerfile", "rootfs/etc/ssl/certs/ca-certificates.crt"]);
    let linked = text_of(Command::new("ldd").arg(image.join("rootfs/usr/bin/duraton-kafka")));
    let libraries = Vec::from_iter(linked.split_whitespace().filter_map(|it| it.strip_prefix('/')));
    assert!(!libraries.is_empty(), "{linked}");
    expect_files(&image.join("rootfs"), &libraries);
}

#[test]
fn the_config_of_the_kubernetes_example_is_accepted() {
    let manifest = include_str!("../../../scripts/container/kubernetes.yaml");
    let config = manifest.split_once("config.yaml: |\n").unwrap().1.split_once("---").unwrap().0;
    let (secrets, file) = (tempfile::tempdir().unwrap(), ConfigFile::new("{}"));
    for name in ["api-key", "kafka-password", "admin-token"] {
        fs::write(secrets.path().join(name), "0123456789abcdef0123456789abcdef").unwrap();
    }
    file.write_whole(
        &config.replace("/run/secrets/duraton-kafka", secrets.path().to_str().unwrap()),
    );
    let mut check = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
    output_of(check.env_clear().args(["check", "--offline", "-c", file.path()]));
}

#[test]
fn a_bad_argument_makes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for argument in ["rpm", "--out", "--binary="] {
        let output = packager(dir.path()).arg(argument).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}
