//! One partition's connection to Duraton, and one attempt over it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use ureq::http::{HeaderValue, Response, header};
use ureq::{Agent, Body, SendBody};

use super::credentials::{Credentials, KeyCache, TokenCache};
use super::forwarded::Forwarded;
use super::{Client, DURATON, Shared};
use crate::config::{Destination, Secret};
use crate::http::{self, Connection, MAX_ANSWER_BYTES, Reply, USER_AGENT};
use crate::trace::TRACEPARENT;
use crate::verdict::{AcceptResult, Answer, Failure, Verdict};

/// From this size a request asks before it uploads, so that a refusal is not lost to a broken pipe.
/// Asking costs a round trip, and a whole wait where the server ignores the question.
const ASK_FIRST_BYTES: usize = 512 * 1024;
const HIDDEN: &str = "[hidden]";

const CHECK_FORWARDED: &str = "; the server may also find the record's headers too large: check \
    --forward-header and --trace-context";

pub struct Sender {
    shared: Arc<Shared>,
    abort: Abort,
    connection: Connection,
    credentials: KeyCache,
    token: TokenCache,
    last_attempt_failed: bool,
    last_status: Option<u16>,
    last_result: AcceptResult,
    /// Of the last attempt.
    forwarded: Forwarded,
    ask_first: AskFirst,
    answer: Vec<u8>,
}

/// When to send `Expect: 100-continue`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AskFirst {
    IfLarge,
    /// The connection broke, perhaps over an early refusal.
    UntilAnswered,
    /// The server answered 417, or judged a record that it had not asked for.
    Never,
}

/// What one request drew.
enum Exchange {
    Judged(Verdict),
    /// A refusal that the server may have written before the request came.
    Unasked(Verdict),
    /// The server finds the head too large, and it has headers of the record.
    HeadTooLarge(Verdict),
    /// There is no answer about the record or the credentials.
    Failed(Failure),
}

/// Ends a sender's work from another thread.
#[derive(Clone)]
pub struct Abort {
    agent: Agent,
    aborted: Arc<AtomicBool>,
    shared: Arc<Shared>,
}

impl Abort {
    /// Fails the request in flight and every later one. A thread that is waiting for DNS or for a
    /// TCP handshake is not woken, but it writes nothing afterwards.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::SeqCst);
        self.agent.clone().shutdown();
        if let Some(tokens) = &self.shared.tokens {
            tokens.wake();
        }
    }

    fn happened(&self) -> bool {
        self.aborted.load(Ordering::SeqCst)
    }
}

impl Client {
    /// A sender holds no socket and no buffer until its first request.
    pub fn sender(&self) -> Sender {
        let (shared, connection) = (Arc::clone(&self.0), self.0.route.connection());
        let agent = connection.agent.clone();
        Sender {
            abort: Abort { agent, aborted: Arc::default(), shared: Arc::clone(&shared) },
            connection,
            credentials: KeyCache::new(&shared.credentials),
            token: TokenCache::default(),
            last_attempt_failed: false,
            last_status: None,
            last_result: AcceptResult::Started,
            forwarded: Forwarded::default(),
            ask_first: AskFirst::IfLarge,
            answer: Vec::new(),
            shared,
        }
    }
}

impl Sender {
    /// Of the last attempt, if Duraton answered it.
    pub fn last_status(&self) -> Option<u16> {
        self.last_status
    }

    /// Of the last attempt that was accepted.
    pub fn last_result(&self) -> AcceptResult {
        self.last_result
    }

    /// How many headers of its record the last attempt went without.
    pub fn last_left_out(&self) -> u64 {
        self.forwarded.left_out.len() as u64
    }

    pub fn abort_handle(&self) -> Abort {
        self.abort.clone()
    }

    /// Makes one attempt, which ends within the request timeout. A wait for a token may take as
    /// long again, and so may each repeat of a request whose refusal may not have been its own,
    /// or that the record's headers made too large.
    pub fn send(&mut self, body: &[u8], forwarded: Forwarded) -> Verdict {
        (self.last_status, self.forwarded) = (None, forwarded);
        if self.abort.happened() {
            return Verdict::Retry(http::aborted());
        }
        let token = (self.shared.tokens.as_ref())
            .map(|tokens| self.token.header(tokens, &self.abort.aborted));
        let token = match token.transpose() {
            Ok(token) => token,
            Err(failure) => return Verdict::Retry(failure),
        };
        let mut exchange = self.ask(body, token.as_ref());
        if matches!(exchange, Exchange::HeadTooLarge(_)) {
            self.forwarded.leave_all_out("the server finds the request's head too large");
            exchange = self.ask(body, token.as_ref());
        }
        let verdict = match exchange {
            Exchange::Judged(verdict)
            | Exchange::Unasked(verdict)
            | Exchange::HeadTooLarge(verdict) => {
                let verdict = self.credentials.review(&self.shared.credentials, verdict);
                match &self.shared.tokens {
                    Some(tokens) => self.token.review(tokens, verdict),
                    None => verdict,
                }
            }
            Exchange::Failed(failure) => Verdict::Retry(failure),
        };
        self.last_attempt_failed = verdict != Verdict::Accepted;
        verdict
    }

    fn ask(&mut self, body: &[u8], token: Option<&HeaderValue>) -> Exchange {
        match self.exchange(body, token) {
            // At once: a later attempt could go to another sender, and meet an old connection again.
            Exchange::Unasked(_) => self.exchange(body, token),
            exchange => exchange,
        }
    }

    fn exchange(&mut self, body: &[u8], token: Option<&HeaderValue>) -> Exchange {
        let ask_first = match self.ask_first {
            AskFirst::IfLarge => body.len() >= ASK_FIRST_BYTES,
            AskFirst::UntilAnswered => true,
            AskFirst::Never => false,
        };
        let posted = self.post(body, token, ask_first);
        self.last_status = posted.as_ref().ok().map(|(response, _)| response.status().as_u16());
        let (response, withheld) = match posted {
            Ok(posted) => posted,
            Err(error) => return Exchange::Failed(self.unanswered(&error)),
        };
        let status = response.status().as_u16();
        // A head shows the record's size, and nothing else of it.
        let judges_content = response.status().is_success()
            || (status != 413 && self.shared.statuses.is_poison(status));
        // Our own header drew this, so it is not poison whatever the user's statuses say.
        if (ask_first && status == 417) || (withheld && judges_content) {
            self.ask_first = AskFirst::Never;
            let cause = format!(
                "HTTP {status} in answer to `Expect: 100-continue`, which is left out from now on"
            );
            return Exchange::Failed(Failure { status: Some(status), cause, ..Failure::default() });
        }
        self.ask_next(AskFirst::IfLarge);
        self.judge(response, body)
    }

    /// Also returns whether the answer came in place of `100 Continue`, so that no body was sent.
    fn post(
        &mut self,
        body: &[u8],
        token: Option<&HeaderValue>,
        ask_first: bool,
    ) -> Result<(Response<Body>, bool), ureq::Error> {
        let shared = &self.shared;
        let mut request = self
            .connection
            .post()
            .header(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        for (name, value) in self.credentials.headers(&shared.credentials, self.last_attempt_failed)
        {
            request = request.header(name, value);
        }
        if let Some(value) = token {
            request = request.header(header::AUTHORIZATION, value);
        }
        for (name, value) in &self.forwarded.headers {
            request = request.header(name, value);
        }
        let mut unsent = body;
        let response = if ask_first {
            (request.header(header::EXPECT, "100-continue"))
                .header(header::CONTENT_LENGTH, body.len())
                .send(SendBody::from_reader(&mut unsent))?
        } else {
            request.send(std::mem::take(&mut unsent))?
        };
        if response.status().is_success() && self.connection.state.upload_was_cut() {
            // Whatever it says, a server cannot have stored what it did not receive.
            return Err(ureq::Error::Io(std::io::ErrorKind::BrokenPipe.into()));
        }
        Ok((response, !unsent.is_empty()))
    }

    fn judge(&mut self, response: Response<Body>, request: &[u8]) -> Exchange {
        let shared = &self.shared;
        let reply = Reply::read(response, std::mem::take(&mut self.answer), MAX_ANSWER_BYTES);
        // A 400 is searched for a gateway's words, and may quote the record's headers as well as its body.
        let (answer, mut quotable) = (reply.answer(), Cow::Borrowed(request));
        if answer.status == 400 {
            self.forwarded.texts().for_each(|(_, value)| quotable.to_mut().extend(value.bytes()));
        }
        let early = self.connection.state.upload_was_cut();
        let answer = Answer { request: &quotable, early, ..answer };
        let mut verdict = shared.statuses.judge(&answer, SystemTime::now(), |said| {
            // A record's headers are as private as its value.
            let private = self.forwarded.texts().filter(|(name, _)| *name != TRACEPARENT);
            let private = private.filter(|(_, value)| !shared.log_payloads && !value.is_empty());
            let private = private.map(|(_, value)| Secret::new(value)).collect();
            shared.quote(said, (!shared.log_payloads).then_some(request), private)
        });
        let is_too_large = !self.forwarded.headers.is_empty()
            && (answer.status == 431 || (answer.status == 400 && answer.says_headers_too_large()));
        // Some servers give no reason, and a gateway may refuse a header on purpose, so these stay on.
        if let Verdict::Retry(Failure { status: Some(400), remedy: Some(remedy), .. }) =
            &mut verdict
            && answer.is_markup()
            && !self.forwarded.headers.is_empty()
        {
            remedy.push_str(CHECK_FORWARDED);
        }
        self.answer = reply.body;
        if verdict == Verdict::Accepted {
            self.last_result = AcceptResult::of(&self.answer);
            if self.last_result == AcceptResult::Suspended {
                shared.warn_of_suspension();
            }
        }
        // An answer that is not read to its end closes the connection from this side.
        let unasked = matches!(verdict, Verdict::Poison(_))
            && (self.answer.len() as u64) < MAX_ANSWER_BYTES
            && self.connection.state.retire_if_refusal_was_unasked();
        // One error page for each of thousands of stalled partitions would add up.
        self.answer.clear();
        self.answer.shrink_to(1024);
        match (unasked, is_too_large) {
            (true, _) => Exchange::Unasked(verdict),
            (_, true) => Exchange::HeadTooLarge(verdict),
            _ => Exchange::Judged(verdict),
        }
    }

    fn unanswered(&mut self, error: &ureq::Error) -> Failure {
        if self.abort.happened() {
            return http::aborted();
        }
        if http::is_hang_up(error) {
            self.ask_next(AskFirst::UntilAnswered);
        }
        self.shared.route.unanswered(error)
    }

    fn ask_next(&mut self, when: AskFirst) {
        if self.ask_first != AskFirst::Never {
            self.ask_first = when;
        }
    }
}

/// The head of a delivery's request, for showing. It holds no secret, and takes no connection.
pub struct Outline {
    address: String,
    headers: Vec<(String, String)>,
}

impl Outline {
    /// An error is a mistake in the settings.
    pub fn new(destination: &Destination) -> Result<Self, String> {
        let Destination { url, api_key, oauth, headers: extra, .. } = destination;
        let uri = DURATON.uri(&url.address, None)?;
        let own_login = extra.iter().any(|(name, _)| name == header::AUTHORIZATION);
        let bearer = api_key.is_some() || oauth.is_some();
        let scheme = if bearer { "Bearer " } else { "Basic " };

        let credentials = Credentials::new(destination)?;
        let mut held = KeyCache::new(&credentials);
        let secret = held.headers(&credentials, false).iter().map(|(name, _)| name.clone());
        let secret = secret.chain(oauth.as_ref().map(|_| header::AUTHORIZATION)).map(|name| {
            let scheme = if name == header::AUTHORIZATION && !own_login { scheme } else { "" };
            (name.to_string(), format!("{scheme}{HIDDEN}"))
        });
        let defaults = [
            (header::HOST, http::host(&uri)),
            (header::USER_AGENT, USER_AGENT.into()),
            (header::ACCEPT, "application/json".into()),
            (header::ACCEPT_ENCODING, "identity".into()),
            (header::CONTENT_TYPE, "application/json".into()),
        ];
        let defaults = (defaults.into_iter())
            .filter(|(name, _)| extra.iter().all(|(given, _)| given != name))
            .map(|(name, value)| (name.to_string(), value));
        let query = url.query.as_ref().map(|_| format!("?{HIDDEN}")).unwrap_or_default();
        let address = format!("{}{query}", url.address);
        Ok(Self { address, headers: defaults.chain(secret).collect() })
    }

    /// The method and the address, and then a line for each header.
    pub fn lines(&self, body: &[u8], forwarded: &Forwarded) -> Vec<String> {
        let mut lines = vec![format!("POST {}", self.address)];
        lines.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}")));
        lines.extend(forwarded.texts().map(|(name, value)| format!("{name}: {value}")));
        lines.extend(
            forwarded.left_out.iter().map(|(name, why)| format!("({name} is left out: {why})")),
        );
        lines.push(format!("content-length: {}", body.len()));
        lines.extend((body.len() >= ASK_FIRST_BYTES).then(|| "expect: 100-continue".into()));
        lines
    }
}
