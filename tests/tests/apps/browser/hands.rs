//! The mouse and the keyboard. Their events come from the browser, as a person's do, and not from a script.

use leaflog_tests::programs::eventually;
use serde_json::{Value, json};

use super::Browser;

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const ESCAPE: char = '\u{e00c}';
pub const ARROW_DOWN: char = '\u{e015}';
pub const BACKSPACE: char = '\u{e003}';
pub const SHIFT: char = '\u{e008}';
pub const CONTROL: char = '\u{e009}';

/// More presses of Tab than any view needs to go round.
const MAX_TABS: usize = 300;

impl Browser {
    /// Waits for the first link, button or label within `selector` that has this text or this `aria-label`, and can be used.
    #[track_caller]
    pub fn control(&self, selector: &str, text: &str) -> Value {
        let within = json!(format!(":is({selector}) :is(a, button, label, summary)"));
        let is_named = format!("[it.textContent.trim(), it.ariaLabel].includes({})", json!(text.trim()));
        let is_usable = "it.checkVisibility() && it.ariaDisabled !== 'true'";
        let find = format!("[...document.querySelectorAll({within})].find(it => {is_named} && {is_usable})");
        self.wait_for(&format!("a control `{text}` in {selector}"), &find)
    }

    /// Clicks the link or button within `selector` that has this text.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        // A live page may replace the element before the click, or cover it for a moment.
        eventually(&format!("a click on {text}"), || {
            let control = self.control(selector, text);
            let script = "arguments[0].scrollIntoView({block: 'center'})";
            self.try_command("execute/sync", json!({"script": script, "args": [control]})).ok()?;
            self.try_command(&format!("element/{}/click", id_of(&control)), json!({})).ok()
        });
    }

    /// Presses the mouse button on an element, and lets go only after `millis`.
    pub fn click_slowly(&self, element: &Value, millis: u32) {
        let actions = json!([
            {"type": "pointerMove", "origin": element, "x": 0, "y": 0, "duration": 0},
            {"type": "pointerDown", "button": 0},
            {"type": "pause", "duration": millis},
            {"type": "pointerUp", "button": 0},
        ]);
        self.command("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        let found = self.command("element", json!({"using": "css selector", "value": selector}));
        self.command(&format!("element/{}/value", id_of(&found)), json!({"text": text}));
    }

    /// Presses these keys together.
    pub fn press(&self, keys: &[char]) {
        let down = keys.iter().map(|key| json!({"type": "keyDown", "value": key}));
        let up = keys.iter().rev().map(|key| json!({"type": "keyUp", "value": key}));
        let actions: Vec<_> = down.chain(up).collect();
        self.command("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}));
    }

    /// Presses Tab, or Shift and Tab, until the element has the focus. For a radio button, any of its group will do.
    #[track_caller]
    pub fn tab_to(&self, element: &Value) {
        self.try_to_tab_to(element).unwrap();
    }

    /// The same, but it fails if the page replaces the element meanwhile.
    #[track_caller]
    pub fn try_to_tab_to(&self, element: &Value) -> Result<(), String> {
        let script = "const [wanted, active] = [arguments[0].control ?? arguments[0], document.activeElement];
            if (wanted === active || (wanted.type === 'radio' && wanted.name === active.name)) return 'there';
            return active.compareDocumentPosition(wanted) & Node.DOCUMENT_POSITION_PRECEDING ? 'back' : 'on';";
        for _ in 0..MAX_TABS {
            match self.try_command("execute/sync", json!({"script": script, "args": [element]}))?.as_str() {
                Some("there") => return Ok(()),
                Some("back") => self.press(&[SHIFT, TAB]),
                _ => self.press(&[TAB]),
            }
        }
        panic!("the keyboard does not reach {}", self.apply("it => it.outerHTML", element));
    }
}

fn id_of(element: &Value) -> &str {
    element.as_object().and_then(|found| found.values().next()?.as_str()).unwrap()
}
