//! A container runtime's side of NRI, with no containers behind it.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use bytes::BytesMut;
use prost::Message;
use tokio_util::codec::{Decoder, Encoder};
use wasdra::internal::adapters::nri::*;
use wasdra::internal::adapters::nri_wire::{Codec, Frame, Server};
use wasdra::internal::model::ClaimRef;

use super::host::{Node, PATIENCE, wait_until};

/// It stops when dropped.
pub struct FakeRuntime {
    socket: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    all: Everything,
    plugins: Vec<Plugin>,
    is_stopped: bool,
    pub connections: usize,
    /// The names of the containers whose updates fail.
    pub stubborn: Vec<String>,
}

struct Plugin {
    socket: UnixStream,
    codec: Codec,
    received: BytesMut,
    events: i32,
}

impl Plugin {
    fn receive(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.codec.decode(&mut self.received)? {
                return Ok(frame);
            }
            let mut buffer = [0; 4096];
            let count = self.socket.read(&mut buffer)?;
            ensure!(count > 0, "the plugin has left");
            self.received.extend(&buffer[..count]);
        }
    }

    /// The outer error means that the plugin is gone.
    fn call<T: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Result<T, String>> {
        let request = Request {
            service: "nri.pkg.api.v1alpha1.Plugin".into(),
            method: method.into(),
            payload: request.encode_to_vec(),
        };
        let (body, mut bytes) = (request.encode_to_vec().into(), BytesMut::new());
        self.codec.encode(
            Frame {
                server: Server::Plugin,
                stream: 1,
                is_answer: false,
                body,
            },
            &mut bytes,
        )?;
        self.socket.write_all(&bytes)?;
        let response = Response::decode(self.receive()?.body)?;
        Ok(match response.status.filter(|status| status.code != 0) {
            Some(status) => Err(status.message),
            None => Ok(T::decode(&response.payload[..])?),
        })
    }
}

impl State {
    fn admit(&mut self, socket: UnixStream) -> Result<()> {
        self.connections += 1;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut plugin = Plugin {
            socket,
            codec: Codec::default(),
            received: BytesMut::new(),
            events: 0,
        };
        assert_eq!(
            Request::decode(plugin.receive()?.body)?.method,
            "RegisterPlugin"
        );
        plugin.events = plugin
            .call::<Subscription>("Configure", &())?
            .unwrap()
            .events;

        // In two parts, as a runtime sends a long list.
        let pods = Everything {
            containers: Vec::new(),
            more: true,
            ..self.all.clone()
        };
        assert!(
            plugin
                .call::<Corrections>("Synchronize", &pods)?
                .unwrap()
                .more
        );
        let containers = Everything {
            pods: Vec::new(),
            ..self.all.clone()
        };
        let answer = plugin.call::<Corrections>("Synchronize", &containers)?;
        for update in answer.map_err(anyhow::Error::msg)?.updates {
            let container = (self.all.containers.iter_mut())
                .find(|found| found.id == update.container_id)
                .unwrap();
            if !self.stubborn.contains(&container.name) {
                apply(container, update.linux.unwrap().resources.unwrap());
            }
        }
        self.plugins.push(plugin);
        Ok(())
    }

    fn notify(
        &mut self,
        event: i32,
        pod: &Pod,
        container: Option<&Container>,
    ) -> Result<(), String> {
        let change = StateChange {
            event,
            pod: Some(pod.clone()),
            container: container.cloned(),
        };
        self.each_plugin(event, |plugin| plugin.call::<()>("StateChange", &change))
    }

    fn each_plugin(
        &mut self,
        event: i32,
        mut call: impl FnMut(&mut Plugin) -> Result<Result<(), String>>,
    ) -> Result<(), String> {
        let mut result = Ok(());
        self.plugins.retain_mut(|plugin| {
            let is_called = result.is_ok() && plugin.events & 1 << (event - 1) != 0;
            !is_called || call(plugin).map(|answer| result = answer).is_ok()
        });
        result
    }

    fn pod(&self, name: &str) -> Pod {
        self.all
            .pods
            .iter()
            .find(|pod| pod.name == name)
            .unwrap()
            .clone()
    }
}

fn cpu_of(container: &mut Container) -> &mut Cpu {
    let resources = container
        .linux
        .get_or_insert_default()
        .resources
        .get_or_insert_default();
    resources.cpu.get_or_insert_default()
}

fn apply(container: &mut Container, resources: Resources) {
    let (now, wanted) = (cpu_of(container), resources.cpu.unwrap());
    for (now, wanted) in [(&mut now.cpus, wanted.cpus), (&mut now.mems, wanted.mems)] {
        if !wanted.is_empty() {
            *now = wanted;
        }
    }
}

impl FakeRuntime {
    pub fn start(node: &Node) -> Self {
        let runtime = Self {
            socket: node.path("nri.sock"),
            state: Arc::default(),
        };
        let (listener, state) = (
            UnixListener::bind(&runtime.socket).unwrap(),
            runtime.state.clone(),
        );
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let mut state = state.lock().unwrap();
                if state.is_stopped {
                    return state.plugins.clear();
                }
                state.admit(socket.unwrap()).ok();
            }
        });
        runtime
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Waits until this many plugins have ever subscribed to CreateContainer, less those seen to leave.
    #[track_caller]
    pub fn wait_plugins(&self, count: usize) {
        wait_until("the host to connect", || {
            self.state()
                .plugins
                .iter()
                .filter(|plugin| plugin.events & 8 != 0)
                .count()
                >= count
        });
    }

    /// Starts a sandbox. The fake API reserves the claim `x` for the pod `x-pod`.
    pub fn run_pod(&self, namespace: &str, name: &str, network: &str) -> Result<(), String> {
        let namespaces = vec![Namespace {
            kind: "network".into(),
            path: network.into(),
        }];
        let pod = Pod {
            id: format!("{name}-sandbox"),
            name: name.into(),
            uid: format!("{name}-uid"),
            namespace: namespace.into(),
            linux: Some(LinuxPod { namespaces }),
        };
        let mut state = self.state();
        state
            .notify(1, &pod, None)
            .map(|()| state.all.pods.push(pod))
    }

    pub fn stop_pod(&self, name: &str) -> Result<(), String> {
        let mut state = self.state();
        let pod = state.pod(name);
        state.all.pods.retain(|other| *other != pod);
        state
            .all
            .containers
            .retain(|container| container.pod_id != pod.id);
        state.notify(2, &pod, None)
    }

    /// Creates a container, and calls `meanwhile` before the runtime lists and starts it.
    pub fn run_container(
        &self,
        pod: &str,
        name: &str,
        env: &[String],
        meanwhile: impl FnOnce(),
    ) -> Result<(), String> {
        let pod = self.state().pod(pod);
        let mut container = Container {
            id: format!("{name}-id"),
            pod_id: pod.id.clone(),
            name: name.into(),
            env: env.iter().map(|entry| entry.clone().into()).collect(),
            ..Container::default()
        };
        let mut adjustments = 0;
        self.state().each_plugin(4, |plugin| {
            let subject = Subject {
                pod: Some(pod.clone()),
                container: Some(container.clone()),
            };
            Ok(plugin
                .call::<Creation>("CreateContainer", &subject)?
                .map(|creation| {
                    if let Some(adjustment) = creation.adjustment {
                        adjustments += 1;
                        apply(&mut container, adjustment.linux.unwrap().resources.unwrap());
                    }
                }))
        })?;
        assert!(
            adjustments <= 1,
            "a runtime refuses two plugins that set one field"
        );
        meanwhile();
        let mut state = self.state();
        state.all.containers.push(container.clone());
        state.notify(7, &pod, Some(&container))
    }

    /// Runs a pod with one container of the same name.
    pub fn run(&self, name: &str, env: &[String]) -> Result<(), String> {
        self.run_pod("default", name, "")?;
        self.run_container(name, name, env, || ())
    }

    /// A container's CPUs and memory nodes. Each is empty if nobody has set it.
    pub fn cpus(&self, name: &str) -> [String; 2] {
        let mut state = self.state();
        let cpu = cpu_of(
            (state.all.containers.iter_mut())
                .find(|found| found.name == name)
                .unwrap(),
        );
        [cpu.cpus.clone(), cpu.mems.clone()]
    }
}

impl Drop for FakeRuntime {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            state.is_stopped = true;
            state.plugins.clear();
        }
        UnixStream::connect(&self.socket).ok();
        std::fs::remove_file(&self.socket).ok();
    }
}

impl Node {
    /// The variables that a container gets from all of the claim's CDI devices.
    pub fn variables(&self, claim: &ClaimRef) -> Vec<String> {
        let files = self.cdi_files();
        let (_, file) = files
            .iter()
            .find(|(name, _)| name.contains(claim.uid.as_str()))
            .unwrap();
        let of_devices = file["devices"].as_array().unwrap().iter();
        let entries =
            of_devices.flat_map(|device| device["containerEdits"]["env"].as_array().unwrap());
        entries
            .map(|entry| entry.as_str().unwrap().into())
            .collect()
    }
}
