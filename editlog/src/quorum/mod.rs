//! Confirms the last batch before an idle spell by asking the JournalNodes. `docs/edits.md` says why that is safe.

mod confirmer;
pub(crate) mod rpc;

pub(crate) use confirmer::Confirmer;

const DEFAULT_PORT: u16 = 8485;

/// All the JournalNodes of one journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quorum {
    journal_id: String,
    addresses: Vec<String>,
}

impl Quorum {
    /// Reads `qjournal://host1:8485;host2:8485;host3:8485/journal`, or returns `None` for any other form.
    ///
    /// It must be the NameNode's own list: a majority of fewer nodes proves nothing.
    pub fn parse(uri: &str) -> Option<Self> {
        let (hosts, journal_id) = uri.trim().strip_prefix("qjournal://")?.split_once('/')?;
        let address = |host: &str| match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
            Some((name, port)) => (!name.is_empty() && port.parse::<u16>().is_ok()).then(|| host.to_owned()),
            None => Some(format!("{host}:{DEFAULT_PORT}")),
        };
        let hosts = hosts.split(';').map(str::trim).filter(|host| !host.is_empty());
        let addresses = hosts.map(address).collect::<Option<Vec<_>>>()?;
        let is_valid = !addresses.is_empty() && !journal_id.is_empty() && !journal_id.contains('/');
        is_valid.then(|| Self { journal_id: journal_id.to_owned(), addresses })
    }

    /// The journal's name, which is also that of its folder on each JournalNode.
    pub(crate) fn journal_id(&self) -> &str {
        &self.journal_id
    }
}

/// A JournalNode that could not be asked. While a majority fails, the last batch waits as it does with no quorum.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot ask the JournalNode at {address}: {reason}")]
pub struct PeerFailure {
    /// Its `host:port`.
    pub address: String,
    /// What happened.
    pub reason: String,
}

#[cfg(test)]
mod tests {
    use super::Quorum;

    #[test]
    fn addresses_get_the_default_port() {
        let quorum = Quorum::parse("qjournal://a:1; b;[::1];[::1]:2/prod").unwrap();
        assert_eq!(quorum.addresses, ["a:1", "b:8485", "[::1]:8485", "[::1]:2"]);
        assert_eq!(quorum.journal_id, "prod");
        for uri in ["hdfs://a/prod", "qjournal://a", "qjournal:///prod", "qjournal://a:x/prod", "qjournal://a/b/c"] {
            assert_eq!(Quorum::parse(uri), None, "{uri}");
        }
    }
}
