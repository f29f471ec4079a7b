//! The text of a launchd agent.

use super::{Variables, escape_xml};
use crate::service::descriptors;

/// Without `MaterializeDatalessFiles`, reading a file that a cloud drive has evicted fails and starts no download.
/// Any `ProcessType` but `Interactive` throttles the disk, and so every command that the service runs.
pub(super) fn agent(label: &str, command: &[String], variables: &Variables, log: &str) -> String {
    let arguments: String =
        command.iter().map(|word| format!("    <string>{}</string>\n", escape_xml(word))).collect();
    let variable =
        |(name, value): (_, &String)| format!("<key>{name}</key><string>{}</string>", escape_xml(value));
    let environment: String = variables.iter().map(variable).collect();
    let log = escape_xml(log);
    let descriptors = descriptors::WANTED;
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key>
  <string>{label}</string>
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
  <key>EnvironmentVariables</key>
  <dict>{environment}</dict>
  <key>RunAtLoad</key>
  <true/>
  <key>KeepAlive</key>
  <dict><key>SuccessfulExit</key><false/></dict>
  <key>MaterializeDatalessFiles</key>
  <true/>
  <key>ProcessType</key>
  <string>Interactive</string>
  <key>SoftResourceLimits</key>
  <dict><key>NumberOfFiles</key><integer>{descriptors}</integer></dict>
  <key>StandardErrorPath</key>
  <string>{log}</string>
</dict>
</plist>
"#
    )
}

/// The domain that holds this user's agents.
pub(super) fn domain() -> String {
    #[cfg(unix)]
    // SAFETY: it takes no argument, and cannot fail.
    let user = unsafe { libc::getuid() };
    #[cfg(not(unix))]
    let user = "UID";
    format!("gui/{user}")
}
