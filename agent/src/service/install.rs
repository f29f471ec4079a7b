//! Starting the service at login: a systemd user unit, a launchd agent or a Windows task.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, IoContext, Result};
use crate::host::if_present;

/// What starts programs at login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Manager {
    Systemd,
    Launchd,
    Windows,
}

impl Manager {
    pub const NATIVE: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_os = "macos") {
        Self::Launchd
    } else {
        Self::Systemd
    };
}

/// All that installing and uninstalling do, worked out before any of it is done.
pub(crate) struct InstallPlan {
    pub file: PathBuf,
    pub text: String,
    /// The commands to run once the file is written.
    pub start: Vec<Vec<String>>,
    /// The commands to run before the file is removed or replaced.
    pub stop: Vec<Vec<String>>,
    /// How to read the log.
    pub log: String,
    manager: Manager,
}

impl InstallPlan {
    /// `command` is the program and its arguments. Unless the manager keeps a log itself, the log goes in `state`.
    pub fn new(manager: Manager, alias: &str, mut command: Vec<String>, state: &Path) -> Result<Self> {
        let dirs =
            directories::BaseDirs::new().ok_or_else(|| Error::refused("this user has no home directory"))?;
        let log = text(&state.join("service.log"))?;
        if manager != Manager::Systemd {
            command.extend(["--log-file".into(), log.clone()]);
        }
        if let Some(word) = command.iter().find(|word| word.contains(char::is_control)) {
            return Err(Error::refused(format_args!("{word:?} has a control character in it; rename it")));
        }
        let name = format!("leaflog-{alias}");
        let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        Ok(match manager {
            Manager::Systemd => {
                let unit = format!("{name}.service");
                let systemctl = |rest: &[&str]| words(&[&["systemctl", "--user"], rest].concat());
                Self {
                    file: dirs.config_dir().join("systemd").join("user").join(&unit),
                    text: systemd_unit(alias, &command),
                    start: vec![systemctl(&["daemon-reload"]), systemctl(&["enable", "--now", &unit])],
                    stop: vec![systemctl(&["disable", "--now", &unit])],
                    log: format!("journalctl --user -u {unit}"),
                    manager,
                }
            }
            Manager::Launchd => {
                let file = dirs.home_dir().join("Library").join("LaunchAgents").join(format!("{name}.plist"));
                let start = vec![words(&["launchctl", "load", "-w", &text(&file)?])];
                let stop = vec![words(&["launchctl", "unload", &text(&file)?])];
                Self { file, text: launchd_agent(&name, &command), start, stop, log, manager }
            }
            Manager::Windows => {
                let file = state.join("task.xml");
                let schtasks =
                    |action, rest: &[&str]| words(&[&["schtasks", action, "/TN", &name], rest].concat());
                let start = vec![schtasks("/Create", &["/XML", &text(&file)?, "/F"]), schtasks("/Run", &[])];
                let stop = vec![schtasks("/End", &[]), schtasks("/Delete", &["/F"])];
                let user = ["USERDOMAIN", "USERNAME"].iter().filter_map(|name| std::env::var(name).ok());
                let text = windows_task(&user.collect::<Vec<_>>().join("\\"), &command);
                Self { file, text, start, stop, log, manager }
            }
        })
    }

    pub fn install(&self) -> Result<()> {
        if self.file.exists() {
            // A service that is running must start again to take the new settings. Stopping one that is not may fail.
            for command in &self.stop {
                let _ = run(command);
            }
        }
        let dir = self.file.parent().unwrap_or(&self.file);
        fs::create_dir_all(dir).at("create", dir)?;
        let bytes = if self.manager == Manager::Windows {
            format!("\u{feff}{}", self.text).encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else {
            self.text.clone().into_bytes()
        };
        fs::write(&self.file, bytes).at("write", &self.file)?;
        self.start.iter().try_for_each(|command| run(command)).map_err(|error| {
            let file = self.file.display();
            Error::refused(format_args!(
                "wrote {file}, but {error}; mend that and repeat this, or use `agent run`"
            ))
        })
    }

    /// Returns `None` if the service was not installed, and otherwise whatever went wrong while stopping it.
    pub fn uninstall(&self) -> Result<Option<Vec<Error>>> {
        if !self.file.exists() {
            return Ok(None);
        }
        let failures = self.stop.iter().filter_map(|command| run(command).err()).collect();
        if_present(fs::remove_file(&self.file)).at("remove", &self.file)?;
        Ok(Some(failures))
    }
}

pub(crate) fn text(path: &Path) -> Result<String> {
    let text = path.to_str().map(str::to_owned);
    text.ok_or_else(|| Error::refused(format_args!("the path {} is not Unicode; rename it", path.display())))
}

fn run(command: &[String]) -> Result<()> {
    let cause = match Command::new(&command[0]).args(&command[1..]).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::refused(format_args!("`{}` failed: {cause}", command.join(" "))))
}

/// Where the home is may depend on these, and a service manager does not inherit them from the shell.
const HOME_VARIABLES: [&str; 3] = ["XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"];

fn systemd_unit(alias: &str, command: &[String]) -> String {
    let quote = |word: &str| {
        let escaped = word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%");
        format!("\"{escaped}\"")
    };
    // Variables are expanded in the arguments, but not in the program's path.
    let arguments = command[1..].iter().map(|word| format!(" {}", quote(&word.replace('$', "$$"))));
    let start = quote(&command[0]) + &arguments.collect::<String>();
    let variables =
        HOME_VARIABLES.iter().filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
    let environment: String =
        variables.map(|variable| format!("Environment={}\n", quote(&variable))).collect();
    format!(
        "[Unit]\nDescription=Leaflog ({alias})\n\n\
         [Service]\nExecStart={start}\n{environment}Restart=on-failure\nRestartSec=5\n\n\
         [Install]\nWantedBy=default.target\n"
    )
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn launchd_agent(label: &str, command: &[String]) -> String {
    let arguments: String =
        command.iter().map(|word| format!("    <string>{}</string>\n", escape_xml(word))).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key>
  <string>{label}</string>
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
  <key>RunAtLoad</key>
  <true/>
  <key>KeepAlive</key>
  <dict><key>SuccessfulExit</key><false/></dict>
</dict>
</plist>
"#
    )
}

fn windows_task(user: &str, command: &[String]) -> String {
    // No Windows path holds a quote, and only backslashes before one are special.
    let quote = |word: &String| format!("\"{word}{}\"", &word[word.trim_end_matches('\\').len()..]);
    let arguments = escape_xml(&command[1..].iter().map(quote).collect::<Vec<_>>().join(" "));
    let user = escape_xml(user);
    let program = escape_xml(&quote(&command[0]));
    format!(
        r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals><Principal id="user"><LogonType>InteractiveToken</LogonType></Principal></Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <RestartOnFailure><Interval>PT1M</Interval><Count>10</Count></RestartOnFailure>
  </Settings>
  <Actions Context="user">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"#
    )
}
