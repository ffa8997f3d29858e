//! A stand-in for an OAuth server, whose short-lived tokens the strict broker takes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::{Answer, Duraton, Request};

pub const TOKEN_LIFETIME: Duration = Duration::from_secs(4);

pub struct TokenServer {
    http: Duraton,
    client: String,
    issued: Arc<Mutex<Vec<String>>>,
}

impl TokenServer {
    /// The tokens' subject, and so Kafka's user, is `client`.
    pub fn start(client: &str, secret: &str) -> Self {
        let server = Self { http: Duraton::start(), client: client.into(), issued: Arc::default() };
        server.accept(secret);
        server
    }

    pub fn url(&self) -> String {
        format!("{}/token", self.http.url())
    }

    /// From now on this secret gets a token, and no other does.
    pub fn accept(&self, secret: &str) {
        let (client, issued) = (self.client.clone(), self.issued.clone());
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{client}:{secret}")));
        self.http.answer(move |request| {
            if request.header("authorization") != Some(&login) {
                return Answer::status(401).body(r#"{"error":"invalid_client"}"#);
            }
            if field(request, "grant_type") != Some("client_credentials") {
                return Answer::status(400).body(r#"{"error":"unsupported_grant_type"}"#);
            }
            let token = token(&client, field(request, "scope").unwrap_or("none"));
            issued.lock().unwrap().push(token.clone());
            let seconds = TOKEN_LIFETIME.as_secs();
            let body =
                json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds});
            Answer::status(200).header("Content-Type", "application/json").body(body.to_string())
        });
    }

    /// Until the next [`Self::accept`].
    pub fn fail(&self) {
        self.http.answer(|_| Answer::status(503));
    }

    pub fn issued(&self) -> Vec<String> {
        self.issued.lock().unwrap().clone()
    }
}

fn field<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.body.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn token(subject: &str, scope: &str) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let claims = json!({
        "sub": subject,
        "scope": scope,
        "iat": now.as_secs(),
        "exp": (now + TOKEN_LIFETIME).as_secs() + 1,
        "jti": format!("{:x}", rand::random::<u128>()),
    });
    let part = |text: &str| BASE64_URL_SAFE_NO_PAD.encode(text);
    format!("{}.{}.", part(r#"{"alg":"none"}"#), part(&claims.to_string()))
}
