//! The progress bar. It shows only on a terminal, and only once the work has taken a moment.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::output::printable;

const DELAY: Duration = Duration::from_millis(400);

pub(super) struct ProgressDisplay {
    on_terminal: bool,
    current: Arc<Mutex<Option<LabelledBar>>>,
}

struct LabelledBar {
    bar: ProgressBar,
    label: String,
    template: &'static str,
}

impl Default for ProgressDisplay {
    fn default() -> Self {
        Self { on_terminal: io::stderr().is_terminal(), current: Arc::default() }
    }
}

impl ProgressDisplay {
    pub fn show(&self, label: &str, done: u64, total: Option<u64>) {
        if !self.on_terminal {
            return;
        }
        let template = match (total, label.ends_with("bytes")) {
            (Some(_), true) => "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left",
            (Some(_), false) => "{msg} {wide_bar} {human_pos} of {human_len}, {eta} left",
            (None, true) => "{spinner} {msg} {bytes}",
            (None, false) if done > 0 => "{spinner} {msg} {human_pos}",
            (None, false) => "{spinner} {wide_msg}",
        };
        let mut current = self.current.lock();
        let shown = current.get_or_insert_with(|| LabelledBar {
            bar: self.start(),
            label: String::new(),
            template: "",
        });
        if shown.label != label || shown.template != template {
            let style = ProgressStyle::with_template(template).expect("the templates are well formed");
            shown.bar.set_style(style);
            shown.bar.set_message(printable(label.trim_end_matches("bytes").trim_end()));
            shown.bar.reset_eta();
            shown.label = label.to_owned();
            shown.template = template;
        }
        if let Some(total) = total {
            shown.bar.set_length(total);
        }
        shown.bar.set_position(done);
    }

    /// Makes a bar that stays hidden for [`DELAY`], and then shows unless it has been cleared.
    fn start(&self) -> ProgressBar {
        let bar = ProgressBar::hidden();
        let hidden = bar.clone();
        let current = self.current.clone();
        std::thread::spawn(move || {
            std::thread::sleep(DELAY);
            let _not_cleared_meanwhile = current.lock();
            if !hidden.is_finished() {
                hidden.set_draw_target(ProgressDrawTarget::stderr());
                hidden.enable_steady_tick(Duration::from_millis(120));
            }
        });
        bar
    }

    /// Lets `print` use the terminal.
    pub fn suspend(&self, print: impl FnOnce()) {
        match &*self.current.lock() {
            Some(shown) => shown.bar.suspend(print),
            None => print(),
        }
    }

    pub fn clear(&self) {
        if let Some(shown) = self.current.lock().take() {
            shown.bar.finish_and_clear();
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.clear();
    }
}
