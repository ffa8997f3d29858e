//! The credentials that AWS hands to what runs on it: a container's, and an EC2 instance's.

use std::net::IpAddr;

use ureq::http::{Request, Uri, header};

use super::service::{Credentials, Service, is_on, peer, request, token_in, variable};
use crate::config::{Secret, bare_host};
use crate::http::Peer;
use crate::verdict::Failure;

const FIELDS: [&str; 3] = ["AccessKeyId", "SecretAccessKey", "Token"];

const RELATIVE_URI: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
const FULL_URI: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const CONTAINER: Peer = peer("the container's credential service", FULL_URI);
/// That of ECS, and the two of EKS Pod Identity.
const AGENTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "fd00:ec2::23"];

const INSTANCE: Peer = peer("the instance metadata service", "AWS_EC2_METADATA_SERVICE_ENDPOINT");

#[derive(Clone)]
pub(super) struct Container(Service);

impl Container {
    pub fn find() -> Result<Option<Self>, String> {
        let url = container_url(variable(RELATIVE_URI), variable(FULL_URI))?;
        url.map(|url| Service::local(&url, &CONTAINER).map(Self)).transpose()
    }

    pub fn fetch(&self) -> Result<Credentials, Failure> {
        let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(path) => Some(token_in(&path)?),
            None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(Secret::new),
        };
        let head = (token.iter()).fold(Request::get(&self.0.url), |head, it| {
            head.header(header::AUTHORIZATION, it.expose())
        });
        let remedy = "check the task's role, or the pod's identity association and its token";
        let explain = |body: &str| (body.into(), remedy);
        let answer = self.0.ask(request(head, String::new())?, token.as_slice(), explain)?;
        Credentials::of_json(FIELDS, &answer).map_err(|why| self.0.unusable(&why))
    }
}

/// AWS's rule: the token and the credentials may go in clear text only within the machine.
fn container_url(relative: Option<String>, full: Option<String>) -> Result<Option<String>, String> {
    let is_allowed = |url: Uri| {
        let host = bare_host(url.host().unwrap_or_default());
        let is_local = |ip: IpAddr| ip.is_loopback() || AGENTS.contains(&&*ip.to_string());
        url.scheme_str() == Some("https") || host == "localhost" || host.parse().is_ok_and(is_local)
    };
    match (relative, full) {
        (Some(path), _) if path.starts_with('/') => Ok(Some(format!("http://{}{path}", AGENTS[0]))),
        (Some(_), _) => Err(format!("{RELATIVE_URI} is no path; start it with a slash")),
        (None, Some(url)) if !url.parse().is_ok_and(is_allowed) => Err(format!(
            "{FULL_URI} is not an address that AWS allows; use https://, loopback, or one of {}",
            AGENTS.join(", ")
        )),
        (None, url) => Ok(url),
    }
}

/// Version 2 of the service, with no falling back to the first.
#[derive(Clone)]
pub(super) struct Instance(Service);

impl Instance {
    pub const DISABLED: &str = "AWS_EC2_METADATA_DISABLED";

    /// Only a request can tell whether it is there.
    pub fn unless_disabled() -> Result<Option<Self>, String> {
        if is_on(Self::DISABLED) {
            return Ok(None);
        }
        let mode = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE").unwrap_or_default();
        let host =
            if mode.eq_ignore_ascii_case("IPv6") { "[fd00:ec2::254]" } else { "169.254.169.254" };
        let url = variable(INSTANCE.url_setting).unwrap_or_else(|| format!("http://{host}"));
        Ok(Some(Self(Service::local(&url, &INSTANCE)?)))
    }

    pub fn fetch(&self) -> Result<Credentials, Failure> {
        let latest = format!("{}/latest", self.0.url.trim_end_matches('/'));
        let ask = |head| {
            let remedy = "check that the instance has a role, and that its metadata service is on";
            self.0.ask(request(head, String::new())?, &[], |_| (String::new(), remedy))
        };
        let head = Request::put(format!("{latest}/api/token"));
        let session = ask(head.header("x-aws-ec2-metadata-token-ttl-seconds", "60"))?;
        let get = |role: &str| {
            let url = format!("{latest}/meta-data/iam/security-credentials/{role}");
            ask(Request::get(url).header("x-aws-ec2-metadata-token", session.trim()))
        };
        let roles = get("")?;
        let role =
            roles.split_whitespace().next().ok_or_else(|| self.0.unusable("names no role"))?;
        let answer = get(role)?;
        Credentials::of_json(FIELDS, &answer).map_err(|why| self.0.unusable(&why))
    }
}
