//! Kafka credentials that change while the connector runs.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::Listener::{MutualTls, SaslTls};
use crate::support::{
    Acl, Answer, Connector, LOGIN_LIFETIME, Launch, TOKEN_LIFETIME, TOKEN_SCOPE, TokenServer,
    Trial, side_by_side, strict, unique,
};

const OLD: &str = "Od3KpX8vLq5ZnB2wFj7T";
const NEW: &str = "Nw9RcY4hMs6GtV1kDz8Q";

/// Where the password is kept. The API key is in the file `api-key` either way.
#[derive(Clone, Copy, Debug)]
enum Source {
    Reference,
    Kcat,
    Java,
}

impl Source {
    const ALL: [Self; 3] = [Self::Reference, Self::Kcat, Self::Java];

    fn text(self, user: &str, password: &str) -> String {
        match self {
            Self::Reference => format!("{password}\n"),
            Self::Kcat => format!("sasl.username={user}\nsasl.password={password}\n"),
            Self::Java => format!(
                "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule \
                 required username=\"{user}\" password=\"{password}\";\n"
            ),
        }
    }

    fn store(self, trial: &Trial, password: &str) -> String {
        trial.write("login", &self.text(&trial.user, password))
    }

    /// The broker knows the user by [`OLD`], and the file holds `password`.
    fn launch(self, trial: &Trial, password: &str) -> Launch {
        strict().set_password(&trial.user, OLD);
        trial.write("api-key", "key-1\n");
        let file = self.store(trial, password);
        let config = "duraton:\n  apiKey: ${file:DIR/api-key}\nkafka:
  security.protocol: sasl_ssl\n  ssl.ca.location: DIR/ca.pem\n  sasl.mechanism: SCRAM-SHA-512\n";
        let launch = trial.launch(SaslTls);
        let (launch, login) = match self {
            Self::Reference => (
                launch,
                format!("  sasl.username: {}\n  sasl.password: ${{file:{file}}}\n", trial.user),
            ),
            Self::Kcat | Self::Java => (launch.args(["-F", &file]), String::new()),
        };
        launch.args(["-c", &trial.write("config.yaml", &format!("{config}{login}"))])
    }
}

fn adoptions(connector: &Connector) -> usize {
    connector.lines(&["info", "Kafka credentials"]).len()
}

fn warnings(connector: &Connector) -> usize {
    connector.lines(&["warn", "Kafka credentials"]).len()
}

#[track_caller]
fn feed_until_adopted(trial: &Trial, connector: &Connector) {
    trial.feed_until("the new credentials to be adopted", || adoptions(connector) > 0);
}

#[track_caller]
fn expect_clean_end(trial: &Trial, mut connector: Connector) {
    trial.expect_flow();
    connector.stop();
    trial.expect_each_once();
    assert!(![OLD, NEW].iter().any(|secret| connector.log().contains(&secret[..8])));
}

fn mutual_tls(trial: &Trial, files: &[(&str, &str)]) -> Launch {
    let launch = trial.launch(MutualTls).args(["-X", "security.protocol=ssl"]);
    files.iter().chain(&[("ca", "ca.pem")]).fold(launch, |launch, (property, file)| {
        launch.args(["-X", &format!("ssl.{property}.location={}", trial.path(file))])
    })
}

#[test]
fn the_api_key_and_a_scram_password_rotate_under_load_with_nothing_lost_or_repeated() {
    side_by_side(Source::ALL, |source| {
        let trial = Trial::new();
        let connector = source.launch(&trial, OLD).start();
        trial.feed_until("steady delivery", || trial.duraton.count() > 20);

        trial.duraton.answer(|request| match request.header("authorization") {
            Some("Bearer key-2") => Trial::verdict(request),
            _ => Answer::status(403),
        });
        strict().set_password(&trial.user, NEW);
        trial.write("api-key", "key-2\n");
        source.store(&trial, NEW);
        feed_until_adopted(&trial, &connector);
        trial.feed_past(LOGIN_LIFETIME);
        expect_clean_end(&trial, connector);
    });
}

/// Without this, the other tests could pass on connections that the old password had opened.
#[test]
fn a_password_that_is_changed_late_in_the_file_stops_delivery_until_then() {
    let trial = Trial::new();
    let connector = Source::Reference.launch(&trial, OLD).start();
    trial.expect_flow();
    strict().set_password(&trial.user, NEW);
    trial.feed_until("the broker to end the login", || {
        !connector.lines(&["authentication", "password"]).is_empty()
    });

    Source::Reference.store(&trial, NEW);
    expect_clean_end(&trial, connector);
}

#[test]
fn a_password_that_the_broker_does_not_know_yet_waits_its_turn() {
    let trial = Trial::new();
    let connector = Source::Reference.launch(&trial, OLD).start();
    trial.expect_flow();
    Source::Reference.store(&trial, NEW);
    trial.feed_until("a warning", || warnings(&connector) > 0);
    trial.feed_past(LOGIN_LIFETIME);
    trial.expect_flow();
    assert_eq!((warnings(&connector), adoptions(&connector)), (1, 0));

    strict().set_password(&trial.user, NEW);
    feed_until_adopted(&trial, &connector);
    trial.feed_past(LOGIN_LIFETIME);
    expect_clean_end(&trial, connector);
}

#[test]
fn a_wrong_password_at_the_start_is_mended_in_the_file() {
    side_by_side(Source::ALL, |source| {
        let trial = Trial::new();
        let connector = source.launch(&trial, NEW).start();
        connector.wait_log(&["authentication", "password"]);
        source.store(&trial, OLD);
        expect_clean_end(&trial, connector);
    });
}

#[test]
fn a_client_certificate_is_swapped_for_another_user_s() {
    side_by_side(["rename", "symlink", "keystore"], |way| {
        let (trial, successor) = (Trial::new(), unique("user"));
        for (stem, user) in [("old", &trial.user), ("next", &successor)] {
            strict().add_rules(user, &trial.rules());
            fs::create_dir(trial.path(stem)).unwrap();
            trial.write_identity(&format!("{stem}/tls"), user);
            trial.write_pkcs12(&format!("{stem}/tls"), OLD);
        }
        symlink("old", trial.path("live")).unwrap();
        let launch = if way == "keystore" {
            mutual_tls(&trial, &[("keystore", "live/tls.p12")])
                .env("DURATON_KAFKA_X_SSL_KEYSTORE_PASSWORD", OLD)
        } else {
            mutual_tls(&trial, &[("certificate", "live/tls.crt"), ("key", "live/tls.key")])
        };
        let connector = launch.start();
        trial.feed_until("steady delivery", || trial.duraton.count() > 20);

        let rename = |from: &str, to: &str| fs::rename(trial.path(from), trial.path(to)).unwrap();
        if way == "symlink" {
            symlink("next", trial.path("link")).unwrap();
            rename("link", "live");
        } else {
            for file in ["tls.crt", "tls.key", "tls.p12"] {
                rename(&format!("next/{file}"), &format!("old/{file}"));
            }
        }
        feed_until_adopted(&trial, &connector);
        trial.expect_flow();
        strict().add_rules(&trial.user, &trial.rules().map(Acl::denied));
        trial.expect_flow();
        expect_clean_end(&trial, connector);
    });
}

#[test]
fn a_damaged_file_leaves_the_old_credentials_in_use_with_a_warning() {
    let cases = ["password", "JAAS", "key"]
        .into_iter()
        .flat_map(|file| ["half-written", "empty", "unreadable"].map(|damage| (file, damage)));
    side_by_side(cases, |(file, damage)| {
        let trial = Trial::new();
        trial.write_identity("tls", &trial.user);
        let (launch, name) = match file {
            "password" => (Source::Reference.launch(&trial, OLD), "login"),
            "JAAS" => (Source::Java.launch(&trial, OLD), "login"),
            _ => (mutual_tls(&trial, &[("certificate", "tls.crt"), ("key", "tls.key")]), "tls.key"),
        };
        let connector = launch.start();
        // Nothing has been copied yet, so the producer's first copy comes after the damage.
        connector.wait_log(&["assigned"]);

        let path = trial.path(name);
        let whole = fs::read(&path).unwrap();
        match damage {
            "half-written" => fs::write(&path, &whole[..whole.len() / 2]).unwrap(),
            "empty" => fs::write(&path, "").unwrap(),
            // Permissions would not stop root.
            _ => fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap(),
        }
        connector.wait_log(&["warn", "Kafka credentials"]);
        trial.feed_past(LOGIN_LIFETIME);
        trial.expect_flow();
        assert_eq!(adoptions(&connector), 0);
        expect_clean_end(&trial, connector);
    });
}

#[test]
fn the_oauth_client_secret_rotates() {
    let trial = Trial::new();
    let tokens = TokenServer::start(&trial.user, OLD);
    let config = format!(
        "kafka:
  security.protocol: sasl_ssl
  ssl.ca.location: DIR/ca.pem
  sasl.mechanism: OAUTHBEARER
  sasl.oauthbearer.method: oidc
  sasl.oauthbearer.token.endpoint.url: {}
  sasl.oauthbearer.scope: {TOKEN_SCOPE}
  sasl.oauthbearer.client.id: {}
  sasl.oauthbearer.client.secret: ${{file:DIR/secret}}\n",
        tokens.url(),
        trial.user
    );
    trial.write("secret", OLD);
    let connector =
        trial.launch(SaslTls).args(["-c", &trial.write("config.yaml", &config)]).start();
    trial.expect_flow();

    tokens.accept(NEW);
    trial.write("secret", NEW);
    connector.wait_log(&["client secret changed"]);
    trial.feed_past(2 * TOKEN_LIFETIME);
    expect_clean_end(&trial, connector);
}
