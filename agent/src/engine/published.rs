//! One state of the store, which readers hold without any lock.

use std::sync::Arc;

use leaflog_format::{BlobRef, Kind, Time};

use super::{Engine, Survey};
use crate::cached::keys::{self, Space};
use crate::cached::{Cached, bad_row};
use crate::error::{Error, ErrorKind, Result};
use crate::shared::Shared;
use crate::tree::View;
use crate::writer::Written;

/// One state of the store. It never changes: each step of the engine makes a new one.
pub(crate) struct Published {
    pub shared: Arc<Shared>,
    pub cached: Cached,
    /// What the last pass found in the folder.
    pub survey: Arc<Survey>,
    /// How far this machine's own files go.
    pub written: Written,
}

impl Engine {
    pub fn published(&self) -> Published {
        Published {
            shared: self.shared().clone(),
            cached: self.replica.cached().clone(),
            survey: self.survey.clone(),
            written: self.writer.written(),
        }
    }
}

impl Published {
    pub fn view(&self) -> View<'_> {
        View::new(&self.cached, &self.shared.objects)
    }

    /// When the history window starts. Garbage that was first seen by then may be dropped.
    pub fn window_start(&self) -> Time {
        let window = u64::try_from(self.shared.settings.history_window.as_micros()).unwrap_or(u64::MAX);
        Time(self.shared.host.clock.now().0.saturating_sub(window))
    }

    /// Visits the content of each of this machine's records that still needs it, garbage within the history window
    /// included. It refuses unless all of this machine's logs have been read.
    pub fn own_blobs(&self, visit: &mut dyn FnMut(&BlobRef) -> Result<()>) -> Result<()> {
        let me = self.shared.folder.me();
        if !self.survey.has_all_of(me) {
            let why = "some of this machine's own logs are not verified, so it is not known which objects they need";
            return Err(Error::new(ErrorKind::Pending, format_args!("{why}; see `agent status`")));
        }
        for row in self.cached.scan(&Space::Blob.key(&[&me.0])) {
            let (key, value) = row?;
            let blob = Kind::Large.blob(value).ok_or_else(|| bad_row(()))?;
            let (origin, _) = keys::origin(key).ok_or_else(|| bad_row(()))?;
            // A large value that is queued has no objects yet, and that is no damage.
            let may_be_queued =
                self.written.queued.is_some() && Some(origin.day) > self.written.sealed.sealed;
            if !(may_be_queued && self.shared.objects.is_only_private(&blob)) {
                visit(&blob)?;
            }
        }
        Ok(())
    }
}
