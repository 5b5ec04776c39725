use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use super::wait_until;

/// A child whose output goes to files. Dropping it kills it.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub log: String,
}

/// Root ignores file permissions, so under root this takes that power from `command`.
pub fn bound_by_permissions(command: Command) -> Command {
    if !rustix::process::geteuid().is_root() {
        return command;
    }
    let mut bound = Command::new("setpriv");
    bound.args(["--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]);
    bound.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => bound.env(name, value),
            None => bound.env_remove(name),
        };
    }
    bound
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

impl Process {
    /// Its output goes to `stem` with the extensions `out` and `log`.
    pub fn spawn(command: &mut Command, stem: &Path) -> Self {
        let (stdout, stderr) = (stem.with_extension("out"), stem.with_extension("log"));
        let child =
            command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Returns the rest of the first whole line that holds `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        wait_until(&format!("{text:?} in the log"), || {
            let (is_running, log) = (self.is_running(), self.log());
            let rest = log.split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(is_running || rest.is_some(), "it ended with no {text:?} in its log");
            rest
        })
    }

    /// The address of `source`, which may have been given port 0.
    #[track_caller]
    pub fn address_of(&mut self, source: &str) -> String {
        self.wait_for_log(&format!("source {source}: listening on "))
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Sends SIGHUP, and waits until the agent has taken up its config.
    #[track_caller]
    pub fn reload(&mut self) {
        let before = self.log().matches("reloaded the config").count();
        self.signal(Signal::HUP);
        wait_until("the reload", || self.log().matches("reloaded the config").nth(before).map(drop));
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let status = wait_until("the process to end", || self.child.try_wait().unwrap());
        Ended { status, stdout: self.stdout(), log: self.log() }
    }

    #[track_caller]
    pub fn kill(mut self) -> Ended {
        self.signal(Signal::KILL);
        self.wait()
    }

    /// Sends SIGTERM, and expects exit code 0.
    #[track_caller]
    pub fn stop(mut self) -> Ended {
        self.signal(Signal::TERM);
        self.wait().succeeded()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the log of process {}\n{}", self.id(), self.log());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited_with(0)
    }

    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}{}", self.stdout, self.log);
        assert!(!self.log.contains("panicked"), "{}", self.log);
        self
    }

    pub fn was_killed(&self) -> bool {
        self.status.signal() == Some(Signal::KILL.as_raw())
    }

    /// Asserts that its output or its log holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.log.contains(text) || self.stdout.contains(text), "no {text:?} in:\n{}{}", self.stdout, self.log);
        self
    }
}
