//! A stand-in on loopback for every service that gives AWS credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::support::{Answer, Duraton, Request};

pub const ROLE: &str = "arn:aws:iam::111122223333:role/orders";
/// What the container's service and STS want to see.
pub const PROOF: &str = "hush-proof-of-the-pod";

/// Credentials of the form that `IamValidator.java` takes. Every secret starts with `hush`.
pub struct Keys {
    pub id: String,
    pub secret: String,
    /// Empty for a user whose name starts with `AKIA`.
    pub session: String,
    pub expiry: Timestamp,
}

impl Keys {
    pub fn new(user: &str, lifetime: Duration) -> Self {
        let expiry = Timestamp::now() + lifetime;
        let id = format!("{user}.{}", expiry.as_millisecond());
        let session =
            if user.starts_with("AKIA") { "".into() } else { format!("hush/+session={id}") };
        Self { secret: format!("hush/+secret-{id}"), session, id, expiry }
    }

    /// With the session's token under this name.
    pub fn json(&self, token: &str) -> String {
        let (id, secret, expiry) = (&self.id, &self.secret, self.expiry.to_string());
        json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret, token: self.session, "Expiration": expiry})
            .to_string()
    }

    pub fn profile(&self) -> String {
        format!(
            "aws_access_key_id = {}\naws_secret_access_key={}\naws_session_token = {}\n",
            self.id, self.secret, self.session
        )
    }
}

pub struct Aws {
    pub http: Duraton,
    is_down: Arc<AtomicBool>,
}

impl Aws {
    /// Gives out `user`'s credentials. STS gives them to the key `caller`, or for [`PROOF`].
    pub fn start(user: &str, lifetime: Duration) -> Self {
        let aws = Self { http: Duraton::start(), is_down: Arc::default() };
        let (user, is_down) = (user.to_owned(), aws.is_down.clone());
        aws.http.answer(move |request| match is_down.load(Ordering::SeqCst) {
            true => Answer::status(503),
            false => answer(request, &Keys::new(&user, lifetime)),
        });
        aws
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }
}

pub fn field(request: &Request, name: &str) -> Option<String> {
    let value = request.body.split('&').find_map(|it| it.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode_str(value).decode_utf8().unwrap().into())
}

fn answer(request: &Request, keys: &Keys) -> Answer {
    let (ok, header) = (Answer::status(200), |name| request.header(name));
    let in_session = header("x-aws-ec2-metadata-token") == Some("hush-imds");
    match (&*request.method, &*request.path) {
        ("PUT", "/latest/api/token")
            if header("x-aws-ec2-metadata-token-ttl-seconds").is_some() =>
        {
            ok.body("hush-imds")
        }
        ("GET", "/latest/meta-data/iam/security-credentials/") if in_session => ok.body("orders"),
        ("GET", "/latest/meta-data/iam/security-credentials/orders") if in_session => {
            ok.body(keys.json("Token"))
        }
        ("GET", "/v1/credentials") if header("authorization") == Some(PROOF) => {
            ok.body(keys.json("Token"))
        }
        ("POST", "/") => sts(request, keys),
        _ => Answer::status(401).body(header("authorization").unwrap_or_default()),
    }
}

fn sts(request: &Request, keys: &Keys) -> Answer {
    let action = field(request, "Action").unwrap();
    let is_entitled = match &*action {
        "AssumeRole" => request.header("authorization").unwrap().contains("Credential=caller."),
        _ => field(request, "WebIdentityToken").unwrap() == PROOF,
    };
    let space = r#"xmlns="https://sts.amazonaws.com/doc/2011-06-15/""#;
    if !is_entitled || field(request, "RoleArn").unwrap() != ROLE {
        // As the real one does where a signature is wrong.
        let echo = request.header("x-amz-security-token").unwrap_or_default();
        return Answer::status(403).body(format!(
            "<ErrorResponse {space}><Error><Type>Sender</Type><Code>AccessDenied</Code>\
             <Message>It isn&apos;t authorized: {echo}</Message></Error></ErrorResponse>"
        ));
    }
    let Keys { id, secret, session, expiry } = keys;
    Answer::status(200).body(format!(
        "<{action}Response {space}><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
         <SecretAccessKey>{secret}</SecretAccessKey><SessionToken>\n  {session}\n</SessionToken>\
         <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
    ))
}
