//! A stand-in for Duraton on loopback, which keeps each request and answers as the test tells it to.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::wait::poll;
use super::{Answer, PATIENCE, Request};

type Script<T> = Mutex<Arc<dyn Fn(&Request) -> T + Send + Sync>>;

pub struct Duraton {
    port: u16,
    state: Arc<State>,
}

struct State {
    tls: Option<Arc<ServerConfig>>,
    requests: Mutex<Vec<Request>>,
    early: Script<Option<Answer>>,
    script: Script<Answer>,
    closed: AtomicBool,
}

impl Duraton {
    /// Accepts everything, until [`Self::answer`].
    pub fn start() -> Self {
        Self::listen(0, None)
    }

    pub fn start_tls(config: ServerConfig) -> Self {
        Self::listen(0, Some(config))
    }

    pub fn listen(port: u16, tls: Option<ServerConfig>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let state = Arc::new(State {
            tls: tls.map(Arc::new),
            requests: Mutex::default(),
            early: Mutex::new(Arc::new(|_| None)),
            script: Mutex::new(Arc::new(|_| Answer::accept())),
            closed: AtomicBool::new(false),
        });
        let duraton = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            let open = |_: &TcpStream| !state.closed.load(Ordering::SeqCst);
            for (connection, socket) in listener.incoming().flatten().take_while(open).enumerate() {
                let state = state.clone();
                thread::spawn(move || state.connect(socket, connection));
            }
        });
        duraton
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!(
            "{}://127.0.0.1:{}",
            if self.state.tls.is_some() { "https" } else { "http" },
            self.port
        )
    }

    /// Decides each answer from now on. The script runs on its connection's thread, and may block.
    pub fn answer(&self, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
        *self.state.script.lock().unwrap() = Arc::new(script);
    }

    /// Gives `answer` for the record at `offset` of any partition, and accepts the others.
    pub fn answer_offset(&self, offset: i64, answer: Answer) {
        self.answer(
            move |request| {
                if request.offset() == offset { answer.clone() } else { Answer::accept() }
            },
        );
    }

    /// Gives the script's answer to each record's first request, and accepts its later ones.
    pub fn answer_first(&self, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
        let seen = Mutex::new(HashSet::new());
        self.answer(move |request| {
            let first = seen.lock().unwrap().insert(request.dedupe_id());
            if first { script(request) } else { Answer::accept() }
        });
    }

    pub fn accept_all(&self) {
        self.answer(|_| Answer::accept());
    }

    /// Sees each head first. After an answer from it the connection closes, with the body unread.
    pub fn answer_early(
        &self,
        script: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static,
    ) {
        *self.state.early.lock().unwrap() = Arc::new(script);
    }

    /// Every request so far, in the order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.state.requests.lock().unwrap().len()
    }

    /// The offset of every request so far.
    pub fn offsets(&self) -> Vec<i64> {
        self.requests().iter().map(Request::offset).collect()
    }

    pub fn accepted(&self) -> Vec<Request> {
        self.requests().into_iter().filter(Request::accepted).collect()
    }

    /// Waits for at least `count` requests in all, and returns those that have come.
    #[track_caller]
    pub fn wait_requests(&self, count: usize) -> Vec<Request> {
        self.wait_matching(count, |_| true)
    }

    #[track_caller]
    pub fn wait_accepted(&self, count: usize) -> Vec<Request> {
        self.wait_matching(count, Request::accepted)
    }

    /// Waits for `count` requests beyond those that have come.
    #[track_caller]
    pub fn wait_more(&self, count: usize) {
        self.wait_requests(self.count() + count);
    }

    #[track_caller]
    pub fn wait_matching(&self, count: usize, matches: impl Fn(&Request) -> bool) -> Vec<Request> {
        let matching = || self.state.requests.lock().unwrap().iter().filter(|r| matches(r)).count();
        let reached = poll(PATIENCE, || (matching() >= count).then_some(())).is_some();
        assert!(
            reached,
            "waited for {count} such requests, and got {} among {}",
            matching(),
            self.count()
        );
        self.requests().into_iter().filter(matches).collect()
    }
}

impl Drop for Duraton {
    fn drop(&mut self) {
        self.state.closed.store(true, Ordering::SeqCst);
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl State {
    fn connect(&self, mut socket: TcpStream, connection: usize) -> io::Result<()> {
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => {
                let mut session = ServerConnection::new(tls.clone()).unwrap();
                session.complete_io(&mut socket)?;
                let certificate = session.peer_certificates().map(|chain| chain[0].to_vec());
                self.serve(StreamOwned::new(session, socket), connection, certificate)
            }
            None => self.serve(socket, connection, None),
        }
    }

    fn serve(
        &self,
        stream: impl Read + Write,
        connection: usize,
        certificate: Option<Vec<u8>>,
    ) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = Request::read_head(&mut stream, connection)?;
            request.certificate.clone_from(&certificate);
            if self.closed.load(Ordering::SeqCst) {
                return Ok(());
            }
            let early = self.early.lock().unwrap().clone()(&request);
            if early.is_none() {
                if request.header("expect").is_some() {
                    stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
                }
                let mut body = vec![0; request.content_length()];
                stream.read_exact(&mut body)?;
                request.body = String::from_utf8(body).expect("a body in UTF-8");
            }
            // The script is chosen before the request can be seen, so a test that waits for a request and
            // then changes the script does not change that request's answer.
            let script = self.script.lock().unwrap().clone();
            let index = {
                let mut requests = self.requests.lock().unwrap();
                requests.push(request.clone());
                requests.len() - 1
            };
            let answer = early.clone().unwrap_or_else(|| script(&request));
            if let Answer::Reply { status, .. } = answer {
                self.requests.lock().unwrap()[index].status = Some(status);
            }
            stream.get_mut().write_all(&answer.bytes())?;
            stream.get_mut().flush()?;
            match answer {
                Answer::Reply { .. } if early.is_none() => {}
                Answer::Hang => return io::copy(&mut stream, &mut io::sink()).map(drop),
                _ => return Ok(()),
            }
        }
    }
}
