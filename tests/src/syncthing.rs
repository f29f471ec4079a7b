//! Real Syncthing instances that share one folder over loopback. They are of version 1 or 2, whichever is first in `PATH`.
//!
//! Each gets a whole configuration before its first start. In it every address is on 127.0.0.1, and
//! discovery, relays, NAT traversal, reports and upgrades are off, so nothing leaves this computer.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::programs::{Process, client, eventually, files_in, finish};

/// The id of the shared folder.
pub const FOLDER_ID: &str = "leaflog-test";

const OFFLINE: &str = "\
    <globalAnnounceEnabled>false</globalAnnounceEnabled><globalAnnounceServer></globalAnnounceServer>\
    <localAnnounceEnabled>false</localAnnounceEnabled><announceLANAddresses>false</announceLANAddresses>\
    <relaysEnabled>false</relaysEnabled><natEnabled>false</natEnabled>\
    <stunKeepaliveStartS>0</stunKeepaliveStartS><stunServer></stunServer>\
    <urAccepted>-1</urAccepted><urURL></urURL>\
    <crashReportingEnabled>false</crashReportingEnabled><crashReportingURL></crashReportingURL>\
    <autoUpgradeIntervalH>0</autoUpgradeIntervalH><releasesURL></releasesURL><startBrowser>false</startBrowser>";

/// Instances that all know each other. None runs until it is started.
pub struct Mesh {
    /// The instances.
    pub devices: Vec<Device>,
}

/// One instance, and its copy of the shared folder.
pub struct Device {
    /// Its copy of the folder.
    pub folder: PathBuf,
    home: PathBuf,
    id: String,
    api_key: String,
    /// The ports for syncing and for the API, and their listeners until Syncthing needs them.
    ports: [u16; 2],
    reserved: Vec<TcpListener>,
    process: Option<Process>,
}

impl Mesh {
    /// Sets up `count` instances in `root`, whose file watchers wait this long. Syncthing's default is 10.
    pub fn new(root: &Path, count: usize, watcher_delay_seconds: u32) -> Self {
        let devices: Vec<_> =
            (0..count).map(|number| Device::new(&root.join(format!("device-{number}")))).collect();
        for device in &devices {
            fs::write(device.home.join("config.xml"), device.config(&devices, watcher_delay_seconds))
                .unwrap();
        }
        Self { devices }
    }

    /// Starts one instance, and waits until it is connected to all that are running.
    pub fn start(&mut self, number: usize) {
        let peers = self.devices.iter().filter(|device| device.process.is_some()).count();
        let device = &mut self.devices[number];
        device.launch();
        eventually("Syncthing to start and connect", || {
            let running = device.process.as_mut()?.is_running();
            assert!(running, "{}", fs::read_to_string(device.home.join("output.log")).unwrap());
            device
                .api(&format!("db/status?folder={FOLDER_ID}"))
                .filter(|status| status["state"].is_string())?;
            let connections = device.api("system/connections")?;
            let connected =
                connections["connections"].as_object()?.values().filter(|link| link["connected"] == true);
            (connected.count() == peers).then_some(())
        });
    }

    /// Ends one instance as a service manager does.
    pub fn stop(&mut self, number: usize) {
        if let Some(mut process) = self.devices[number].process.take() {
            process.stop();
        }
    }

    /// Files that Syncthing set aside because two machines wrote them.
    pub fn conflict_copies(&self) -> Vec<PathBuf> {
        let files = self.devices.iter().flat_map(|device| files_in(&device.folder));
        files.filter(|file| file.to_string_lossy().contains(".sync-conflict-")).collect()
    }
}

impl Device {
    fn new(root: &Path) -> Self {
        let (home, folder) = (root.join("syncthing"), root.join("shared"));
        fs::create_dir_all(folder.join(".stfolder")).unwrap();
        let generated = finish(&mut syncthing("generate", &home), b"");
        assert_eq!(generated.code, 0, "{generated:?}");
        let config = fs::read_to_string(home.join("config.xml")).unwrap();
        let between = |start: &str, end: char| {
            config.split(start).nth(1).unwrap().split(end).next().unwrap().to_owned()
        };
        let reserved: Vec<_> = (0..2).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let ports = [0, 1].map(|which: usize| reserved[which].local_addr().unwrap().port());
        Self {
            folder,
            home,
            id: between("<device id=\"", '"'),
            api_key: between("<apikey>", '<'),
            ports,
            reserved,
            process: None,
        }
    }

    fn config(&self, all: &[Device], watcher_delay_seconds: u32) -> String {
        let members: String =
            all.iter().map(|device| format!(r#"<device id="{}"></device>"#, device.id)).collect();
        let peer = |Device { id, ports: [port, _], .. }: &Device| {
            format!(
                r#"<device id="{id}" compression="metadata"><address>tcp://127.0.0.1:{port}</address></device>"#
            )
        };
        let peers: String = all.iter().map(peer).collect();
        let path =
            self.folder.to_str().unwrap().replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
        let Self { api_key, ports: [sync_port, api_port], .. } = self;
        format!(
            r#"<configuration version="36">
  <folder id="{FOLDER_ID}" path="{path}" type="sendreceive" rescanIntervalS="3600"
          fsWatcherEnabled="true" fsWatcherDelayS="{watcher_delay_seconds}">
    {members}<maxConflicts>10</maxConflicts><markerName>.stfolder</markerName>
  </folder>
  {peers}
  <gui enabled="true" tls="false"><address>127.0.0.1:{api_port}</address><apikey>{api_key}</apikey></gui>
  <options>
    <listenAddress>tcp://127.0.0.1:{sync_port}</listenAddress><reconnectionIntervalS>5</reconnectionIntervalS>
    {OFFLINE}
  </options>
</configuration>
"#
        )
    }

    /// Replaces a piece of its `config.xml`, before its first start.
    pub fn reconfigure(&self, old: &str, new: &str) {
        let file = self.home.join("config.xml");
        let config = fs::read_to_string(&file).unwrap();
        assert!(config.contains(old), "{config}");
        fs::write(file, config.replace(old, new)).unwrap();
    }

    /// Starts it, and does not wait for it.
    pub fn launch(&mut self) {
        let log = File::create(self.home.join("output.log")).unwrap();
        let mut command = syncthing("serve", &self.home);
        command.arg("--no-browser").stdout(log.try_clone().unwrap()).stderr(log);
        self.reserved.clear();
        self.process = Some(Process::start(&mut command));
    }

    /// The part of Leaflog's `config.toml` that makes it ask this instance for rescans.
    pub fn rescan_config(&self) -> String {
        format!("[syncthing]\naddress = '127.0.0.1:{}'\napi_key = '{}'\n", self.ports[1], self.api_key)
    }

    /// The answer to `GET /rest/PATH`, if there is one.
    pub fn api(&self, path: &str) -> Option<Value> {
        let request = client().get(format!("http://127.0.0.1:{}/rest/{path}", self.ports[1]));
        let body = request.header("X-API-Key", &self.api_key).call().ok()?.body_mut().read_to_vec().ok()?;
        serde_json::from_slice(&body).ok()
    }
}

/// With a bare environment, and as one process, so that ending it leaves nothing behind.
fn syncthing(action: &str, home: &Path) -> Command {
    let mut command = Command::new("syncthing");
    command.arg(action).arg("--home").arg(home).env_clear().env("HOME", home);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs(["STMONITORED", "STNODEFAULTFOLDER", "STNOUPGRADE"].map(|name| (name, "1")));
    command
}
