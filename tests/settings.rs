//! Settings work as people type them, and a bad one is refused before any worker is made.

use std::time::Duration;
use tagwire::{Context, ErrorKind, Result, Selector, Settings};

const ALL: &str = "all";

fn shown(name: &str, value: &str) -> Result<String> {
    let all = Settings::default().set(name, value)?.describe();
    let name = name.trim().to_uppercase().replace('-', "_");
    Ok(all.into_iter().find(|info| info.name.ends_with(&name)).unwrap().value)
}

fn context(settings: &[(&str, &str)]) -> Context {
    let start = Settings::default().with("devices", "lo");
    Context::new(settings.iter().fold(start, |all, it| all?.with(it.0, it.1)).unwrap())
}

/// The value that is shown must mean the same again, since `tagwire env` prints it.
fn assert_means(name: &str, spellings: &[&str], meant: &str) {
    for typed in spellings.iter().chain([&meant]) {
        assert_eq!(shown(name, typed).unwrap(), meant, "{name}={typed}");
    }
}

#[test]
fn transports_take_the_words_of_ucx_tls() {
    for (spellings, meant) in [
        (&["", "all", "ALL", "auto", "^dc", "^ud,ud:aux", "^posix", "^gdr_copy"][..], ALL),
        (&[" SHM , Self,", "posix,self", "mm;self", "self sysv rocm_copy"], "self,shm"),
        (&["sm,self", "self,vader", "^ib,tcp", "^tcp,^verbs,^ofi"], "self,shm,cma,knem"),
        (&["^tcp", "all,^tcp"], "self,shm,cma,knem,verbs,ofi:auto"),
        (&["^tcp,ofi", "rc_x,sm,self,cuda_copy,cuda_ipc"], "self,shm,cma,knem,verbs"),
        (&["ofi", "ofi,self", "libfabric", "ofi,srd"], "self,ofi"),
        (&["sm,self,ib,ofi,tcp"], "self,shm,cma,knem,verbs,ofi,tcp"),
        (&["ib"], "self,verbs,ofi:auto"),
        (&["verbs", "rc", "\\rc_verbs,ud:aux", "dc_x,self,cuda", "roce"], "self,verbs"),
        (&["^sm", "^shm", "^mm"], "self,verbs,ofi:auto,tcp"),
        (&["self,cma", "self,sm,^knem"], "self,shm,cma"),
        (&["tcp", "'tcp'"], "self,tcp"),
        (&["posix,cuda_copy"], "shm,cuda_copy"),
        (&["^cuda_ipc", "^cuda"], "self,shm,cma,knem,verbs,ofi:auto,tcp,cuda_copy"),
    ] {
        assert_means("TAGWIRE_TRANSPORTS", spellings, meant);
    }
}

#[test]
fn every_switch_takes_every_spelling() {
    let on = ["on", "1", "y", "Yes", "TRUE", "enable", "enabled", "always", "\"on\""];
    let off = ["off", "0", "n", " No", "false", "disable", "disabled", "never", "none"];
    for (name, when_on, when_off) in [
        ("summary", "on", "off"),
        ("ptracer", "on", "off"),
        ("collectives", "on", "off"),
        ("cuda", "on", "off"),
        ("log", "info", "off"),
        ("single-copy", "always", "off"),
        ("keepalive", "30s", "off"),
    ] {
        assert_means(name, &on, when_on);
        assert_means(name, &off, when_off);
    }
    assert_means("socket_dir", &off, "none");
}

#[test]
fn values_work_as_people_type_them() {
    for (name, spellings, meant) in [
        ("devices", &[" ETH0, lo ", "=eth0,lo"][..], "eth0,lo"),
        ("devices", &["^eth0,lo", "all,^eth0,^lo"], "^eth0,^lo"),
        ("devices", &["ib*,10.1.0.0/16,::1,^mlx5_0:1"], "ib*,10.1.0.0/16,::1/128,^mlx5_0:1"),
        ("devices", &["ALL", "any", "auto"], "all"),
        ("tcp_ports", &[" 4000 - 4010", "4000:4010", "4000..4010"], "4000-4010"),
        ("tcp_ports", &["4000"], "4000-4000"),
        ("tcp_ports", &["0", "auto"], "any"),
        ("keepalive", &["90", "90.5", "1.5min", "1m 30s", "90 seconds"], "90s"),
        ("keepalive", &["0s", "inf", "unlimited"], "off"),
        ("socket_dir", &[" /run/My Job ", "\"/run/My Job\""], "/run/My Job"),
        (" Log ", &["INFO\r\n", "debug", "trace", "2", "100"], "info"),
        ("log", &["warning", "error", "diag"], "warn"),
        ("unexpected_budget", &["64k", "64 KiB", "65536"], "64KiB"),
        ("unexpected_budget", &["1.5MB"], "1536KiB"),
        ("unexpected_budget", &["inf", "none", "off", "8EiB"], "unlimited"),
        ("unexpected_budget", &["on", "auto"], "64MiB"),
        ("unexpected_budget", &["0B"], "0"),
        ("cuda", &[" Staged "], "staged"),
        ("cuda", &["auto", "try"], "on"),
        ("pkey", &["0X8001", "8001", "32769"], "0x8001"),
        ("pkey", &["FFFF", "65535"], "0xffff"),
        ("pkey", &["10", "a", "000a"], "0xa"),
        ("gid_index", &[" 3"], "3"),
        ("gid_index", &["-1"], "auto"),
        ("service_level", &["auto"], "0"),
        ("workers", &[" 4"], "4"),
        ("workers", &["AUTO"], "auto"),
    ] {
        assert_means(name, spellings, meant);
    }
    let at_home = std::env::home_dir().unwrap().join("Run");
    assert_means("socket_dir", &["~/Run"], at_home.to_str().unwrap());
    assert!(Settings::default().describe().iter().all(|info| info.value == info.default));
}

#[test]
fn errors_say_what_is_valid() {
    for (name, typed, hint) in [
        ("transports", "self,smh", "\"smh\" is unknown; the valid values are self, shm, cma"),
        ("transports", "^tpc", "\"tpc\" is unknown"),
        ("transports", "tcp,^tcp", "leaves no transport"),
        ("transports", "rocm", "leaves no transport"),
        ("devices", "10.0.0.0/33", "10.1.0.0/16"),
        ("devices", "=", "10.1.0.0/16"),
        ("devices", "10.0.0/8", "10.1.0.0/16"),
        ("log", "loud", "off, warn, info"),
        ("unexpected_budget", "-1", "64MiB"),
        ("unexpected_budget", "99999999999999999999g", "64MiB"),
        ("colour", "red", "TRANSPORTS, DEVICES"),
        ("tcp_ports", "9-8", "40000-40999"),
        ("tcp_ports", "70000", "40000-40999"),
        ("service_level", "16", "from 0 to 15"),
        ("pkey", "blue", "from 0 to 65535, nor auto"),
        ("pkey", "70000", "from 0 to 65535, nor auto"),
        ("workers", "0", "from 1 to 32"),
        ("workers", "33", "from 1 to 32"),
        ("ptracer", "any", "on, off"),
        ("keepalive", "1s", "from 4s"),
        ("log", &"x".repeat(2000), "longer than 1024"),
    ] {
        let error = shown(name, typed).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        assert!(error.to_string().contains(hint), "{error}");
    }
}

#[test]
fn the_check_refuses_what_a_worker_would() {
    for (name, value, hint) in [
        ("devices", "nosuch0", "the usable ones are lo (127.0.0.1/8)"),
        ("devices", "^*", "leaves no device"),
        ("socket_dir", "/no/such/folder", "TAGWIRE_SOCKET_DIR"),
        ("socket_dir", "/proc", "TAGWIRE_SOCKET_DIR"),
    ] {
        let context = context(&[(name, value)]);
        let error = context.check().unwrap_err();
        assert!(error.to_string().contains(hint), "{error}");
        assert_eq!(context.worker().err().unwrap().kind(), error.kind());
    }
    context(&[("devices", "lo,nosuch0")]).check().unwrap();
    context(&[("devices", "nosuch0"), ("transports", "sm")]).check().unwrap();
}

#[test]
fn a_worker_reaches_itself_whatever_the_transports() {
    for transports in ["tcp", "ib", "posix", "^self"] {
        let settings = [("transports", transports), ("unexpected_budget", "unlimited")];
        let worker = context(&settings).worker().unwrap();
        let own = worker.connect(worker.address()).unwrap();
        let request = worker.start_send(own.id(), 7, b"hello".to_vec());
        let mut buffer = [0; 5];
        worker.receive(Selector::key(7), &mut buffer, Duration::from_secs(20)).unwrap();
        assert_eq!(&buffer, b"hello");
        request.finish().unwrap().result.unwrap();
    }
}

#[test]
fn single_copy_off_streams_large_messages() {
    let context = context(&[("single_copy", "off")]);
    let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
    let endpoint = sender.connect(receiver.address()).unwrap();
    let (sent, mut received) = (vec![7; 4 << 20], vec![0; 4 << 20]);
    std::thread::scope(|scope| {
        scope.spawn(|| sender.start_send(endpoint.id(), 1, sent.clone()).finish().unwrap());
        receiver.receive(Selector::key(1), &mut received, Duration::from_secs(20)).unwrap();
    });
    assert!(received == sent);
    assert!(!endpoint.path().unwrap().contains("shm+"));
    assert_eq!(sender.counters().unwrap().bytes_streamed, 4 << 20);
}
