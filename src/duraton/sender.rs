//! One partition's connection to Duraton, and one attempt over it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use ureq::http::{HeaderValue, Response, header};
use ureq::{Agent, Body};

use super::credentials::Held;
use super::renewal::{Board, HeldToken, Renewal};
use super::route::Reply;
use super::watched::REREAD_EVERY;
use super::{Shared, fault};
use crate::rules::answer::Answer;
use crate::rules::verdict::{AcceptResult, Failure, Verdict};

/// From this size a request asks before it uploads, so that a refusal is not lost to a broken pipe.
/// Asking costs a round trip, and a whole wait where the server ignores the question.
pub(super) const ASK_FIRST_BYTES: usize = 512 * 1024;

pub struct Sender {
    shared: Arc<Shared>,
    abort: Abort,
    /// Set by the connection when the server hangs up on a request that is still being written.
    upload_cut: Arc<AtomicBool>,
    credentials: Held,
    token: HeldToken,
    tls_checked: Instant,
    last_attempt_failed: bool,
    last_status: Option<u16>,
    last_result: AcceptResult,
    ask_first: AskFirst,
    answer: Vec<u8>,
}

/// When to send `Expect: 100-continue`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AskFirst {
    IfLarge,
    /// The connection broke, perhaps over an early refusal.
    UntilAnswered,
    /// The server answered 417.
    Never,
}

/// Ends a sender's work from another thread.
#[derive(Clone)]
pub struct Abort {
    agent: Agent,
    aborted: Arc<AtomicBool>,
    tokens: Option<Arc<Board>>,
}

impl Abort {
    /// Fails the request in flight and every later one. A thread that is waiting for DNS or for a
    /// TCP handshake is not woken, but it writes nothing afterwards.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::SeqCst);
        self.agent.clone().shutdown();
        if let Some(tokens) = &self.tokens {
            tokens.wake();
        }
    }

    fn happened(&self) -> bool {
        self.aborted.load(Ordering::SeqCst)
    }
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let upload_cut = Arc::default();
        Self {
            abort: Abort {
                agent: shared.route.agent(&upload_cut),
                aborted: Arc::default(),
                tokens: shared.renewal.as_ref().map(Renewal::board),
            },
            upload_cut,
            credentials: Held::new(&shared.credentials),
            token: HeldToken::default(),
            tls_checked: Instant::now(),
            last_attempt_failed: false,
            last_status: None,
            last_result: AcceptResult::Started,
            ask_first: AskFirst::IfLarge,
            answer: Vec::new(),
            shared,
        }
    }

    /// Of the last attempt, if Duraton answered it.
    pub fn last_status(&self) -> Option<u16> {
        self.last_status
    }

    /// Of the last attempt that was accepted.
    pub fn last_result(&self) -> AcceptResult {
        self.last_result
    }

    pub fn abort_handle(&self) -> Abort {
        self.abort.clone()
    }

    /// Makes one attempt, which ends within the request timeout. A wait for a token may take as
    /// long again.
    pub fn send(&mut self, body: &[u8]) -> Verdict {
        self.last_status = None;
        if self.abort.happened() {
            return Verdict::Retry(fault::aborted());
        }
        let token = (self.shared.renewal.as_ref())
            .map(|renewal| self.token.header(renewal, &self.abort.aborted));
        let token = match token.transpose() {
            Ok(token) => token,
            Err(failure) => return Verdict::Retry(failure),
        };
        let ask_first = match self.ask_first {
            AskFirst::IfLarge => body.len() >= ASK_FIRST_BYTES,
            AskFirst::UntilAnswered => true,
            AskFirst::Never => false,
        };
        let response = self.post(body, token, ask_first);
        self.last_status = response.as_ref().ok().map(|response| response.status().as_u16());
        let verdict = match response {
            // Our own header drew this, so it is not poison whatever the user's statuses say.
            Ok(response) if ask_first && response.status() == 417 => {
                self.ask_first = AskFirst::Never;
                Verdict::Retry(fault::expectation_refused())
            }
            Ok(response) => {
                self.ask_next(AskFirst::IfLarge);
                let verdict = self.judge(response, body);
                let verdict = self.credentials.review(&self.shared.credentials, verdict);
                match &self.shared.renewal {
                    Some(renewal) => self.token.review(renewal, verdict),
                    None => verdict,
                }
            }
            Err(error) => Verdict::Retry(self.unanswered(&error)),
        };
        self.last_attempt_failed = verdict != Verdict::Accepted;
        verdict
    }

    fn post(
        &mut self,
        body: &[u8],
        token: Option<HeaderValue>,
        ask_first: bool,
    ) -> Result<Response<Body>, ureq::Error> {
        let shared = &self.shared;
        if let Some(tls) = shared.route.tls.as_ref().filter(|tls| tls.has_files())
            && self.tls_checked.elapsed() >= REREAD_EVERY
        {
            // Looking is what retires the connections that older files made.
            tls.edition();
            self.tls_checked = Instant::now();
        }
        let mut request = (self.abort.agent.post(shared.route.url.clone()))
            .header(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        for (name, value) in self.credentials.headers(&shared.credentials, self.last_attempt_failed)
        {
            request = request.header(name, value);
        }
        if let Some(value) = token {
            request = request.header(header::AUTHORIZATION, value);
        }
        if let Some(value) = shared.route.proxy_authorization() {
            request = request.header(header::PROXY_AUTHORIZATION, value);
        }
        if ask_first {
            request = request.header(header::EXPECT, "100-continue");
        }
        self.upload_cut.store(false, Ordering::Relaxed);
        let response = request.send(body)?;
        if response.status().is_success() && self.upload_cut.load(Ordering::Relaxed) {
            // Whatever it says, a server cannot have stored what it did not receive.
            return Err(ureq::Error::Io(std::io::ErrorKind::BrokenPipe.into()));
        }
        Ok(response)
    }

    fn judge(&mut self, response: Response<Body>, request: &[u8]) -> Verdict {
        let shared = &self.shared;
        let reply = Reply::read(response, std::mem::take(&mut self.answer));
        let answer = Answer { request, ..reply.answer() };
        let verdict = shared.statuses.judge(&answer, SystemTime::now(), |said| {
            shared.quote(said, (!shared.log_payloads).then_some(request))
        });
        self.answer = reply.body;
        if verdict == Verdict::Accepted {
            self.last_result = AcceptResult::of(&self.answer);
            shared.warn_if_suspended(self.last_result);
        }
        // One error page for each of thousands of stalled partitions would add up.
        self.answer.clear();
        self.answer.shrink_to(1024);
        verdict
    }

    fn unanswered(&mut self, error: &ureq::Error) -> Failure {
        if self.abort.happened() {
            return fault::aborted();
        }
        if fault::is_hang_up(error) {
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
