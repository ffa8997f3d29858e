//! `scripts/install`, given the binary under test.

#[cfg(target_os = "linux")]
mod package;
#[cfg(target_os = "linux")]
mod systemd;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Run from another directory than the checkout, as a user may.
pub fn installer(directory: &Path) -> Command {
    let mut command = Command::new(Path::new(ROOT).join("scripts/install"));
    command.args(["--binary", env!("CARGO_BIN_EXE_duraton-kafka")]);
    command.current_dir(directory).env_remove("DESTDIR");
    command
}

#[track_caller]
fn expect_installed(installer: &mut Command, prefix: &Path) {
    let output = installer.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let version = Command::new(prefix.join("bin/duraton-kafka")).arg("--version").output().unwrap();
    assert!(String::from_utf8_lossy(&version.stdout).contains(env!("CARGO_PKG_VERSION")));

    let read = |path: &str| {
        let path = prefix.join("share").join(path);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o644);
        fs::read_to_string(path).unwrap()
    };
    let manual = fs::read_to_string(Path::new(ROOT).join("man/duraton-kafka.1")).unwrap();
    assert_eq!(read("man/man1/duraton-kafka.1"), manual);
    for (path, mark) in [
        ("bash-completion/completions/duraton-kafka", "COMPREPLY"),
        ("zsh/site-functions/_duraton-kafka", "#compdef duraton-kafka"),
        ("fish/vendor_completions.d/duraton-kafka.fish", "complete -c duraton-kafka"),
    ] {
        assert!(read(path).contains(mark) && read(path).contains("on-poison"), "{path}");
    }
}

#[test]
fn the_binary_the_manual_and_the_completions_go_under_the_prefix() {
    let dir = tempfile::tempdir().unwrap();
    // The second time, it replaces what is there.
    for _ in 0..2 {
        let mut command = installer(dir.path());
        expect_installed(command.args(["--prefix", "my tools"]), &dir.path().join("my tools"));
    }
}

#[test]
fn destdir_stages_the_install() {
    let dir = tempfile::tempdir().unwrap();
    let (stage, prefix) = (dir.path().join("stage"), dir.path().join("prefix"));
    let mut command = installer(dir.path());
    command.arg(format!("--prefix={}", prefix.display())).env("DESTDIR", &stage);
    expect_installed(&mut command, &stage.join(prefix.strip_prefix("/").unwrap()));
    assert!(!prefix.exists());
}

#[test]
fn a_bad_argument_installs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for argument in ["--prefix", "--prefix=", "--perfix=x"] {
        let output =
            installer(dir.path()).arg(argument).env("DESTDIR", dir.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }
}
