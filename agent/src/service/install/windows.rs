//! The text of a task for Windows's Task Scheduler.

use super::escape_xml;
use crate::error::{Error, Result};

/// Priority 4 is that of a program that the user starts. The default, 7, also slows its disk and memory.
pub(super) fn task(user: &str, command: &[String]) -> String {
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
    <Priority>4</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>10</Count></RestartOnFailure>
  </Settings>
  <Actions Context="user">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"#
    )
}

/// Refuses a word in which Task Scheduler would expand a `%VARIABLE%`, since there is no way to escape one.
pub(super) fn check_word(word: &str) -> Result<()> {
    let between_signs = word.split_once('%').and_then(|(_, rest)| rest.rsplit_once('%'));
    let mut names = between_signs.into_iter().flat_map(|(names, _)| names.split('%'));
    match names.find(|name| std::env::var_os(name).is_some()) {
        Some(name) => {
            Err(Error::refused(format_args!("Windows would replace %{name}% in {word}; rename it")))
        }
        None => Ok(()),
    }
}
