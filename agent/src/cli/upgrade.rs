//! `agent upgrade`.

use super::Session;
use super::output::{self, printable};
use crate::calls::Caller;
use crate::calls::upkeep::Upgrade;
use crate::error::Result;

#[derive(clap::Args)]
#[command(
    after_help = "Format 2 takes a fraction of the space, and remembers which files are private. Update Leaflog on every \
machine first, and run this on one of them. The others follow by themselves. Nothing is rewritten, and there is no way back.

Example:
  agent upgrade"
)]
pub(super) struct UpgradeCommand {
    /// Even if some machines cannot read the new format; they see no news until Leaflog is updated there
    #[arg(long)]
    force: bool,
    /// Print {"format", "changed", "shut_out"}
    #[arg(long)]
    json: bool,
}

impl UpgradeCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let upgraded = session.call(Upgrade { force: self.force })?;
        let format = upgraded.format;
        if !upgraded.shut_out.is_empty() {
            session.warn(&format!(
                "these machines may not read format {format} until Leaflog is updated there: {}. Until then, do not run \
                 `agent doctor --repair` or `agent machine retire --accept-loss` on them: the older program takes what it \
                 cannot read for lost, and both do harm",
                printable(&upgraded.shut_out.join(", "))
            ));
        }
        if self.json {
            output::json(&upgraded)
        } else if upgraded.changed {
            output::line(format_args!(
                "Upgraded to format {format}. The other machines follow when they learn of it."
            ))
        } else {
            output::line(format_args!("The store already has format {format}."))
        }
    }
}
