//! The text of a systemd user unit.

use super::{HOME_VARIABLES, Variables};

pub(super) fn unit(alias: &str, command: &[String], variables: &Variables) -> String {
    // systemd refuses these in a program's path however they are escaped, but takes them in an argument.
    let needs_shell = command[0].contains(['\'', '"', '\\']);
    let shell = if needs_shell { &["/bin/sh", "-c", r#"exec "$0" "$@""#][..] } else { &[] };
    let words: Vec<_> = shell.iter().copied().chain(command.iter().map(String::as_str)).collect();
    // Variables are expanded in the arguments, but not in the program's path.
    let arguments = words[1..].iter().map(|word| format!(" {}", quote(&word.replace('$', "$$"))));
    let start = quote(words[0]) + &arguments.collect::<String>();
    let set =
        variables.iter().map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}"))));
    // The manager may have a variable that the shell lacks, which would lead the service to another home.
    let unset = HOME_VARIABLES.iter().filter(|name| !variables.contains_key(*name));
    let environment: String = set.chain(unset.map(|name| format!("UnsetEnvironment={name}\n"))).collect();
    format!(
        "[Unit]\nDescription=Leaflog ({alias})\n\n\
         [Service]\nType=exec\nExecStart={start}\n{environment}\
         SyslogIdentifier=leaflog\nRestart=on-failure\nRestartSec=5\n\n\
         [Install]\nWantedBy=default.target\n"
    )
}

fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
