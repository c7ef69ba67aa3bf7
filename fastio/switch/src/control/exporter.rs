// SPDX-License-Identifier: MIT
//! Serves the metrics over HTTP. Each client has a thread, so a slow one holds up nothing else.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use pvio_control::PATIENCE;
use tracing::info;

use super::metrics;
use crate::registry::SharedRegistry;
use crate::sys::lock;

/// The most connections at once. A further one closes the oldest, so that idle clients cannot lock
/// a scraper out.
const CLIENTS_MAX: usize = 32;
const REQUEST_MAX: usize = 8192;
/// How long the page is cached, so that scrapers cannot keep the registry locked.
const CACHE_TIME: Duration = Duration::from_millis(500);
/// The pause after each accept, which limits clients to 200 connections a second.
const ACCEPT_EVERY: Duration = Duration::from_millis(5);

struct MetricsPage {
    registry: SharedRegistry,
    cached: Mutex<Option<(Instant, Arc<str>)>>,
}

impl MetricsPage {
    fn text(&self) -> Result<Arc<str>> {
        let mut cached = lock(&self.cached);
        if let Some((_, text)) = cached.as_ref().filter(|(made, _)| made.elapsed() < CACHE_TIME) {
            return Ok(text.clone());
        }
        let status = self.registry.lock().status();
        let text = metrics(&status)?;
        Ok(cached.insert((Instant::now(), text.into())).1.clone())
    }

    /// Returns the HTTP status and body for a request, or `None` while the request is incomplete.
    fn answer(&self, bytes: &[u8]) -> Option<(&'static str, Arc<str>)> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(bytes);
        let path = request.path.and_then(|path| path.split('?').next());
        Some(match (parsed, request.method, path) {
            (Ok(httparse::Status::Partial), ..) if bytes.len() < REQUEST_MAX => return None,
            (Ok(httparse::Status::Partial) | Err(_), ..) => {
                ("400 Bad Request", "Send GET /metrics, in under 8 KiB.\n".into())
            }
            (_, Some("GET"), Some("/metrics")) => match self.text() {
                Ok(text) => ("200 OK", text),
                Err(_) => ("503 Service Unavailable", "The metrics cannot be made.\n".into()),
            },
            _ => ("404 Not Found", "There is only GET /metrics.\n".into()),
        })
    }

    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(PATIENCE))?;
        client.set_write_timeout(Some(PATIENCE))?;
        let (mut bytes, mut len) = ([0; REQUEST_MAX], 0);
        loop {
            match client.read(&mut bytes[len..])? {
                0 => return Ok(()),
                more => len += more,
            }
            if let Some((status, text)) = self.answer(&bytes[..len]) {
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    prometheus::TEXT_FORMAT,
                    text.len()
                );
                return client
                    .write_all(head.as_bytes())
                    .and_then(|()| client.write_all(text.as_bytes()));
            }
        }
    }
}

/// Starts a thread that serves `GET /metrics` on `listener` until the process ends.
pub fn serve_metrics(listener: TcpListener, registry: SharedRegistry) -> io::Result<()> {
    info!("metrics are at http://{}/metrics", listener.local_addr()?);
    let page = Arc::new(MetricsPage { registry, cached: Mutex::default() });
    let mut clients = VecDeque::<Weak<TcpStream>>::new();
    let named = || thread::Builder::new().name("pvio-metrics".into());
    let accept = move || {
        for client in listener.incoming() {
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() >= CLIENTS_MAX {
                let oldest = clients.pop_front().and_then(|client| client.upgrade());
                let _ = oldest.map(|client| client.shutdown(Shutdown::Both));
            }
            if let Ok(client) = client.map(Arc::new) {
                let page = page.clone();
                clients.push_back(Arc::downgrade(&client));
                let _ = named().spawn(move || page.serve(&client));
            }
            thread::sleep(ACCEPT_EVERY);
        }
    };
    named().spawn(accept).map(drop)
}
