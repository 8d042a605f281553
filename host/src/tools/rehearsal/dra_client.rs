//! The kubelet's calls to a DRA driver.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::Request;
use tonic::transport::Channel;

use super::watcher::dial;
use crate::adapters::client::{connect, failure, within};
use crate::adapters::proto::{dra_v1, dra_v1beta1, health_v1, health_v1alpha1};
use crate::model::{AnsweredDevice, ClaimRef, DeviceId, Health};

const KUBELET_DEADLINE: Duration = Duration::from_secs(45);

/// One result for each UID in the answer.
type Answers<T> = BTreeMap<String, Result<T, String>>;
type HealthReport = BTreeMap<DeviceId, (Health, String)>;

/// A connection to one host's DRA socket.
#[derive(Clone)]
pub struct DraClient {
    channel: Channel,
    versions: Vec<String>,
    timeout: Duration,
}

/// Sends the claims through one version of the service, and gives the map of answers.
macro_rules! call {
    ($client:expr, $wire:ident, $method:ident, $claims:expr) => {{
        let claims = $claims.iter().map(|(namespace, uid, name)| $wire::Claim {
            namespace: namespace.to_string(),
            uid: uid.to_string(),
            name: name.to_string(),
        });
        let mut request = Request::new($wire::ClaimList {
            claims: claims.collect(),
        });
        request.set_timeout($client.timeout);
        let mut stub = $wire::dra_plugin_client::DraPluginClient::new($client.channel.clone());
        stub.$method(request)
            .await
            .map_err(failure)?
            .into_inner()
            .claims
    }};
}

macro_rules! prepare {
    ($client:expr, $wire:ident, $claims:expr, $share_id:expr) => {{
        let answered = |device: $wire::Device| AnsweredDevice {
            share_id: $share_id(&device),
            request: device.request_names.join(","),
            device: DeviceId {
                pool: device.pool_name,
                name: device.device_name,
            },
            cdi_ids: device.cdi_device_ids,
        };
        let answers = call!($client, $wire, node_prepare_resources, $claims).into_iter();
        answers
            .map(|(uid, answer)| {
                let devices = answer.devices.into_iter().map(answered).collect();
                (uid, unless(answer.error, devices))
            })
            .collect()
    }};
}

macro_rules! unprepare {
    ($client:expr, $wire:ident, $claims:expr) => {{
        let answers = call!($client, $wire, node_unprepare_resources, $claims).into_iter();
        answers
            .map(|(uid, answer)| (uid, unless(answer.error, ())))
            .collect()
    }};
}

macro_rules! watch_health {
    ($client:expr, $wire:ident) => {{
        let report = |report: $wire::HealthReport| {
            let devices = report.devices.into_iter().map(|entry| {
                let health = match entry.health() {
                    $wire::HealthStatus::Healthy => Health::Healthy,
                    $wire::HealthStatus::Unhealthy => Health::Unhealthy,
                    $wire::HealthStatus::Unknown => Health::Unknown,
                };
                let device = entry.device.unwrap_or_default();
                (
                    DeviceId {
                        pool: device.pool_name,
                        name: device.device_name,
                    },
                    (health, entry.message),
                )
            });
            devices.collect()
        };
        let mut stub = $wire::dra_resource_health_client::DraResourceHealthClient::new(
            $client.channel.clone(),
        );
        let opened = stub
            .node_watch_resources($wire::WatchRequest {})
            .await
            .map_err(failure)?;
        opened
            .into_inner()
            .map(move |next| next.map(report).map_err(failure))
            .boxed()
    }};
}

impl DraClient {
    /// Connects to `socket`, to use the first of `versions` (such as `v1.DRAPlugin`) that it knows.
    ///
    /// A name with an `@` is dialled as kubelets before 1.34 do it, any other as later ones do.
    pub async fn connect(socket: &Path, versions: &[impl ToString]) -> Result<Self> {
        let channel = match socket
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .contains('@')
        {
            true => dial(socket).await?,
            false => connect(socket).await?,
        };
        let versions = versions.iter().map(ToString::to_string).collect();
        Ok(Self {
            channel,
            versions,
            timeout: KUBELET_DEADLINE,
        })
    }

    /// Gives up on each call after `timeout`, and tells the host so, in place of 45 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Uses this version of a service, such as `v1beta1.DRAPlugin`, advertised or not.
    pub fn with_version(mut self, version: &str) -> Self {
        self.versions.insert(0, version.to_owned());
        self
    }

    /// Gives the answer as it came, by UID. An error is one of the whole call.
    pub async fn prepare(&self, claims: &[ClaimRef]) -> Result<Answers<Vec<AnsweredDevice>>> {
        self.prepare_unchecked(&fields(claims)).await
    }

    /// Like [`Self::prepare`], for any namespace, UID and name, well-formed or not.
    pub async fn prepare_unchecked(
        &self,
        claims: &[(&str, &str, &str)],
    ) -> Result<Answers<Vec<AnsweredDevice>>> {
        Ok(match self.version_of("DRAPlugin")? {
            "v1" => prepare!(self, dra_v1, claims, |device: &dra_v1::Device| device
                .share_id
                .clone()),
            _ => prepare!(self, dra_v1beta1, claims, |_| None),
        })
    }

    /// Gives the answer as it came, by UID. An error is one of the whole call.
    pub async fn unprepare(&self, claims: &[ClaimRef]) -> Result<Answers<()>> {
        let claims = fields(claims);
        Ok(match self.version_of("DRAPlugin")? {
            "v1" => unprepare!(self, dra_v1, claims),
            _ => unprepare!(self, dra_v1beta1, claims),
        })
    }

    /// Fails for whatever would fail the pod: any error, or an answer for the wrong claims.
    pub async fn prepare_one(&self, claim: &ClaimRef) -> Result<Vec<AnsweredDevice>> {
        only(claim, self.prepare(std::slice::from_ref(claim)).await?)
    }

    /// Fails for whatever would fail the pod: any error, or an answer for the wrong claims.
    pub async fn unprepare_one(&self, claim: &ClaimRef) -> Result<()> {
        only(claim, self.unprepare(std::slice::from_ref(claim)).await?)
    }

    /// Opens the health stream.
    pub async fn health(&self) -> Result<HealthReports> {
        let opened = async {
            Ok(match self.version_of("DRAResourceHealth")? {
                "v1" => watch_health!(self, health_v1),
                _ => watch_health!(self, health_v1alpha1),
            })
        };
        Ok(HealthReports {
            reports: within(self.timeout, opened).await?,
            timeout: self.timeout,
        })
    }

    fn version_of(&self, service: &str) -> Result<&str> {
        let mut versions = self.versions.iter().filter_map(|name| name.split_once('.'));
        match versions.find(|(_, offered)| *offered == service) {
            Some((version, _)) => Ok(version),
            None => bail!("the driver does not advertise {service}"),
        }
    }
}

/// An open health stream.
pub struct HealthReports {
    reports: BoxStream<'static, Result<HealthReport>>,
    timeout: Duration,
}

impl HealthReports {
    /// Each device's health and message, from the next report. The stream's end is an error.
    pub async fn next(&mut self) -> Result<HealthReport> {
        let next = async {
            self.reports
                .next()
                .await
                .context("the health stream ended")?
        };
        within(self.timeout, next).await
    }
}

fn fields(claims: &[ClaimRef]) -> Vec<(&str, &str, &str)> {
    let claims = claims.iter();
    claims
        .map(|claim| (&*claim.namespace, claim.uid.as_str(), &*claim.name))
        .collect()
}

fn unless<T>(error: String, value: T) -> Result<T, String> {
    if error.is_empty() {
        Ok(value)
    } else {
        Err(error)
    }
}

fn only<T>(claim: &ClaimRef, mut answers: Answers<T>) -> Result<T> {
    let answer = answers.remove(claim.uid.as_str());
    ensure!(
        answers.is_empty(),
        "the answer names a claim that was not asked about"
    );
    answer
        .context("the answer leaves the claim out")?
        .map_err(|error| anyhow!(error))
}
