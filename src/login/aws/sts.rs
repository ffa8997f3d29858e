//! Assumes a role through the Security Token Service.

use aws_sigv4::http_request::SigningSettings;
use roxmltree::Document;
use ureq::http::{Request, header};

use super::service::{Credentials, FIELDS, Service, is_on, peer, request, sign, variable};
use crate::config::{AwsKeys, AwsRole, Secret};
use crate::http::{Peer, url_encoded};
use crate::verdict::Failure;

const STS: Peer = peer("STS", "AWS_ENDPOINT_URL_STS");

/// It is part of the principal, and a broker refuses a connection's next login under another.
const SESSION_NAME: &str = "duraton-kafka";

/// The start of a region's code, and the domain of its partition.
const DOMAINS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
];

/// What entitles the caller to the role.
pub(super) enum Proof {
    Keys(AwsKeys),
    WebIdentity(Secret),
}

#[derive(Clone)]
pub(super) struct Sts {
    service: Service,
    region: String,
}

impl Sts {
    pub fn new(region: &str) -> Result<Self, String> {
        let url = variable(STS.url_setting).or_else(|| variable("AWS_ENDPOINT_URL"));
        let url = url.unwrap_or_else(|| endpoint(region, is_on("AWS_USE_FIPS_ENDPOINT")));
        Ok(Self { service: Service::remote(&url, &STS)?, region: region.into() })
    }

    pub fn assume(&self, role: &AwsRole, proof: &Proof) -> Result<Credentials, Failure> {
        let (action, token, keys) = match proof {
            Proof::Keys(keys) => ("AssumeRole", None, Some(keys)),
            Proof::WebIdentity(token) => ("AssumeRoleWithWebIdentity", Some(token), None),
        };
        let external_id = keys.and(role.external_id.as_ref());
        let fields = [
            ("RoleArn", Some(&*role.arn)),
            ("RoleSessionName", role.session_name.as_deref().or(Some(SESSION_NAME))),
            ("DurationSeconds", role.seconds.as_deref()),
            ("ExternalId", external_id.map(Secret::expose)),
            ("WebIdentityToken", token.map(Secret::expose)),
        ];
        let mut body = format!("Action={action}&Version=2011-06-15");
        body.extend(
            fields.iter().filter_map(|it| Some(format!("&{}={}", it.0, url_encoded(it.1?)))),
        );
        let head = Request::post(&self.service.url)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "text/xml");
        let mut request = request(head, body)?;
        if let Some(keys) = keys {
            sign(&mut request, keys, &self.region, "sts", SigningSettings::default())?;
        }
        // The refusal of a signature repeats the request's headers.
        let hidden = [token, external_id, keys.and_then(|keys| keys.session_token.as_ref())];
        let hidden = Vec::from_iter(hidden.into_iter().flatten().cloned());
        let answer = self.service.ask(request, &hidden, refusal).map_err(|failure| Failure {
            cause: format!("cannot assume the role {}: {}", role.arn, failure.cause),
            ..failure
        })?;
        Credentials::find(FIELDS, |name| element(&answer, name))
            .map_err(|why| self.service.unusable(&why))
    }
}

fn endpoint(region: &str, is_fips: bool) -> String {
    let domain = DOMAINS.iter().find(|(start, _)| region.starts_with(start));
    let domain = domain.map_or("amazonaws.com", |(_, domain)| domain);
    // GovCloud's usual endpoint is its FIPS one.
    let fips = if is_fips && !region.starts_with("us-gov-") { "-fips" } else { "" };
    format!("https://sts{fips}.{region}.{domain}/")
}

fn element(xml: &str, name: &str) -> Option<String> {
    // The parser descends by recursion, and no answer has a tenth as many.
    let xml = Some(xml).filter(|xml| xml.matches('<').count() <= 400)?;
    let document = Document::parse(xml.trim()).ok()?;
    let found = document.descendants().find(|node| node.tag_name().name() == name)?;
    Some(found.text()?.trim().to_owned())
}

fn refusal(body: &str) -> (String, &'static str) {
    let Some(code) = element(body, "Code") else {
        return (body.into(), "check AWS_ENDPOINT_URL_STS and any proxy");
    };
    let remedy = match &*code {
        "AccessDenied" => {
            "check the role's ARN and its trust policy, and that the caller may use sts:AssumeRole"
        }
        "InvalidIdentityToken" | "ExpiredTokenException" | "IDPRejectedClaim" => {
            "check the web identity's token file, and the account's OIDC provider"
        }
        "InvalidClientTokenId" | "SignatureDoesNotMatch" | "ExpiredToken" | "RequestExpired" => {
            "check the credentials that assume the role, and this machine's clock"
        }
        _ => "check the role's settings, and that STS is active in the region",
    };
    (format!("{code}: {}", element(body, "Message").unwrap_or_default()), remedy)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_partition_has_its_own_host() {
        for (region, is_fips, host) in [
            ("eu-west-1", false, "sts.eu-west-1.amazonaws.com"),
            ("us-east-2", true, "sts-fips.us-east-2.amazonaws.com"),
            ("us-gov-west-1", true, "sts.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", false, "sts.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(super::endpoint(region, is_fips), format!("https://{host}/"));
        }
    }
}
