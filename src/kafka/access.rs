//! The credentials in force, and the live clients that use them.

use std::ffi::CString;
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use rdkafka::bindings as sys;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::{KafkaError, native, pinned};
use crate::config::{Properties, Secret, Snapshot};
use crate::threads::lock;

/// An OAUTHBEARER token, in the form that librdkafka takes.
#[derive(Clone)]
pub struct Bearer {
    pub token: Secret,
    pub expires: SystemTime,
    pub extensions: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Consumer,
    Producer,
}

pub struct Access {
    state: Mutex<State>,
    generation: AtomicU64,
    login_refused: AtomicBool,
}

struct State {
    snapshot: Snapshot,
    bearer: Option<Bearer>,
    /// Why the last request for a token failed.
    token_problem: Option<String>,
    clients: Vec<(Handle, Role)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Handle(*mut sys::rd_kafka_t);

// SAFETY: a client may be called from any thread, and its `Enrolment` takes it off the list first.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// Keeps a client up to date. It must be dropped before the client is.
pub(super) struct Enrolment {
    pub(super) access: Arc<Access>,
    handle: Handle,
}

impl Access {
    pub fn new(snapshot: Snapshot) -> Arc<Self> {
        Self::with(snapshot, None)
    }

    /// For trying `snapshot` out with the current token, apart from the live clients.
    pub fn trial(&self, snapshot: Snapshot) -> Arc<Self> {
        Self::with(snapshot, self.state().bearer.clone())
    }

    fn with(snapshot: Snapshot, bearer: Option<Bearer>) -> Arc<Self> {
        let state = State { snapshot, bearer, token_problem: None, clients: Vec::new() };
        Arc::new(Self {
            state: Mutex::new(state),
            generation: AtomicU64::new(0),
            login_refused: AtomicBool::new(false),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.state().snapshot.clone()
    }

    /// Goes up whenever the live clients have to be replaced.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Returns whether the live clients could take the change in place.
    pub fn adopt(&self, snapshot: Snapshot) -> bool {
        let mut state = self.state();
        let in_place = state.snapshot.differs_only_in_login(&snapshot);
        state.snapshot = snapshot;
        if in_place {
            state.clients.iter().for_each(|(handle, role)| handle.log_in(state.properties(*role)));
        } else {
            self.generation.fetch_add(1, Ordering::SeqCst);
        }
        in_place
    }

    /// Hands every client a new token, or notes why there is none. The last one stays in use.
    pub fn set_bearer(&self, bearer: Result<Bearer, String>) -> Result<(), String> {
        let mut state = self.state();
        let result = bearer.and_then(|bearer| {
            state.clients.iter().try_for_each(|(handle, _)| handle.bear(&bearer))?;
            state.bearer = Some(bearer);
            Ok(())
        });
        state.token_problem = result.clone().err();
        result
    }

    /// Why there is no token that is still valid.
    pub(super) fn token_problem(&self) -> Option<String> {
        let state = self.state();
        let valid = state.bearer.as_ref().is_some_and(|bearer| bearer.expires > SystemTime::now());
        state.token_problem.clone().filter(|_| !valid)
    }

    pub(super) fn note(&self, error: &KafkaError) {
        self.login_refused
            .fetch_or(error.code() == RDKafkaErrorCode::Authentication, Ordering::Relaxed);
    }

    /// Whether a broker has refused a login since this was last asked.
    pub fn take_refused_login(&self) -> bool {
        self.login_refused.swap(false, Ordering::Relaxed)
    }

    /// The files must be kept until the client is made.
    pub(super) fn properties(&self, role: Role) -> (Properties, Vec<File>) {
        let state = self.state();
        let mut properties = state.properties(role).clone();
        let files = pinned::pin(&state.snapshot, &mut properties);
        (properties, files)
    }

    /// # Safety
    /// `client` is live, and stays so until the result is dropped.
    pub(super) unsafe fn enrol(
        self: &Arc<Self>,
        client: *mut sys::rd_kafka_t,
        role: Role,
    ) -> Enrolment {
        let (mut state, handle) = (self.state(), Handle(client));
        // The login may have changed since this client's properties were read.
        handle.log_in(state.properties(role));
        if let Some(bearer) = &state.bearer {
            _ = handle.bear(bearer);
        }
        state.clients.push((handle, role));
        Enrolment { access: self.clone(), handle }
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.access.state().clients.retain(|(handle, _)| *handle != self.handle);
    }
}

impl State {
    fn properties(&self, role: Role) -> &Properties {
        match role {
            Role::Consumer => &self.snapshot.consumer,
            Role::Producer => &self.snapshot.producer,
        }
    }
}

impl Handle {
    /// Open connections keep their login until they are next asked for it.
    fn log_in(self, properties: &Properties) {
        let text = |name| CString::new(properties.get(name)?.expose()).ok();
        if let (Some(user), Some(password)) = (text("sasl.username"), text("sasl.password")) {
            // SAFETY: the client is live, and copies both strings. Only a null one gives an error.
            unsafe { sys::rd_kafka_sasl_set_credentials(self.0, user.as_ptr(), password.as_ptr()) };
        }
    }

    fn bear(self, bearer: &Bearer) -> Result<(), String> {
        let text = |text: &str| CString::new(text).map_err(|_| "the token holds a NUL".to_owned());
        // The broker takes the principal from the token, and librdkafka only logs this one.
        let (token, principal) = (text(bearer.token.expose())?, c"duraton-kafka");
        let extensions =
            bearer.extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
        let extensions = extensions.collect::<Result<Vec<_>, _>>()?;
        let mut extensions: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let expires = bearer.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut complaint = [0; 256];
        // SAFETY: the client is live and copies the strings, and the complaint ends in a NUL.
        unsafe {
            let code = sys::rd_kafka_oauthbearer_set_token(
                self.0,
                token.as_ptr(),
                i64::try_from(expires.as_millis()).unwrap_or(i64::MAX),
                principal.as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                complaint.as_mut_ptr(),
                complaint.len(),
            );
            match code {
                // This client logs in some other way.
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__STATE => Ok(()),
                code => native::check(code).map_err(|_| native::text(complaint.as_ptr())),
            }
        }
    }
}
