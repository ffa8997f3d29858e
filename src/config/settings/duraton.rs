//! The settings for how Duraton is reached.

use crate::config::{Kind, Secrecy, Setting, Subject};

settings! {
    URL {
        flag: "url",
        key: Some("url"),
        shared_variable: Some("DURATON_URL"),
        value_name: "URL",
        default: Some("http://localhost:6770"),
        subject: Subject::Duraton,
        secrecy: Secrecy::Address,
        common: true,
        summary: "Duraton's URL",
        details: "An http or https base URL, to which /events is appended unless it already ends \
            that way. A login in it is sent as Basic authentication when there is no API \
            key. The login and the query are never logged.",
    }
    API_KEY {
        flag: "api-key",
        key: Some("apiKey"),
        shared_variable: Some("DURATON_API_KEY"),
        value_name: "KEY",
        subject: Subject::Duraton,
        secrecy: Secrecy::NoFlag,
        summary: "The API key, sent as a bearer token",
        details: "It has no flag, because other users can read a command line.",
    }
    API_KEY_FILE {
        flag: "api-key-file",
        key: Some("apiKeyFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        common: true,
        summary: "Read the API key here, not in DURATON_API_KEY",
        details: "White space around the key is dropped. The file is read again when it changes, \
            so a new key needs no restart. Where the key itself is set too, the stronger source \
            wins.",
    }
    CA_FILE {
        flag: "ca-file",
        key: Some("tls.caFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        summary: "Trust these authorities too for https",
        details: "PEM certificates, added to the system's roots, for Duraton and its token \
            server. The file is read again when it changes.",
    }
    CERT_FILE {
        flag: "cert-file",
        key: Some("tls.certFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        summary: "The client certificate for https",
        details: "PEM, with any intermediates after it. It needs --key-file. When the two files \
            change to a new pair, connections are replaced.",
    }
    KEY_FILE {
        flag: "key-file",
        key: Some("tls.keyFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        summary: "The client certificate's key",
        details: "PEM, without a passphrase. It may be the certificate's file.",
    }
    HTTP_HEADER {
        flag: "http-header",
        key: Some("httpHeaders"),
        kind: Kind::Repeated,
        joiner: Some(": "),
        secrecy: Secrecy::Hidden,
        value_name: "'NAME: VALUE'",
        subject: Subject::Duraton,
        summary: "Send this header with every request",
        details: "Values are never logged. Other users can read a command line, so give a secret \
            one as ${file:PATH}, which is also read again when it changes. Headers that \
            frame the request, such as Content-Length, are refused.",
    }
    OAUTH_TOKEN_URL {
        flag: "oauth-token-url",
        key: Some("oauth.tokenUrl"),
        secrecy: Secrecy::Address,
        value_name: "URL",
        subject: Subject::Duraton,
        summary: "Get bearer tokens from this OAuth2 endpoint",
        details: "Client credentials, in place of an API key. A token is renewed before it \
            expires, and after a 401 or 403. While there is none, records wait.",
    }
    OAUTH_CLIENT_ID {
        flag: "oauth-client-id",
        key: Some("oauth.clientId"),
        value_name: "ID",
        subject: Subject::Duraton,
        summary: "The OAuth2 client id",
        details: "It is sent with the secret as Basic authentication, or in the body if the \
            server refuses that.",
    }
    OAUTH_CLIENT_SECRET {
        flag: "oauth-client-secret",
        key: Some("oauth.clientSecret"),
        secrecy: Secrecy::NoFlag,
        value_name: "SECRET",
        subject: Subject::Duraton,
        summary: "The OAuth2 client secret",
        details: "It has no flag, because other users can read a command line.",
    }
    OAUTH_CLIENT_SECRET_FILE {
        flag: "oauth-client-secret-file",
        key: Some("oauth.clientSecretFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        summary: "Read the OAuth2 client secret here",
        details: "The file is read again for each token, so a new secret needs no restart.",
    }
    OAUTH_SCOPE {
        flag: "oauth-scope",
        key: Some("oauth.scope"),
        value_name: "SCOPE",
        subject: Subject::Duraton,
        summary: "The scope to ask tokens for",
        details: "Put spaces between several.",
    }
    OAUTH_AUDIENCE {
        flag: "oauth-audience",
        key: Some("oauth.audience"),
        value_name: "AUDIENCE",
        subject: Subject::Duraton,
        summary: "The audience to ask tokens for",
        details: "Some token servers, such as Auth0, need it to know which API is meant.",
    }
    OAUTH_PARAM {
        flag: "oauth-param",
        key: Some("oauth.params"),
        kind: Kind::Repeated,
        joiner: Some("="),
        secrecy: Secrecy::Hidden,
        value_name: "NAME=VALUE",
        subject: Subject::Duraton,
        summary: "Add this parameter to each token request",
        details: "For a token server that wants more, such as resource. A name may repeat. Values \
            are never logged.",
    }
    REQUEST_TIMEOUT {
        flag: "request-timeout",
        key: Some("requestTimeout"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("30s"),
        subject: Subject::Duraton,
        summary: "How long one request may take",
        details: "A request that runs out of time is retried.",
    }
}
