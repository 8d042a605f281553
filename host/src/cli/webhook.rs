//! `wasdra webhook`.

use std::future::pending;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::flags::ValidatorFlags;
use super::run::stop_signal;
use crate::adapters::webhook::{self, Certificate, Naming, Validators};
use crate::agent::config::{Config, ConfigFile};
use crate::guest::Sandbox;
use crate::guest::source::{Fetcher, ModuleRef};
use crate::observe;
use crate::observe::problems::Problems;
use crate::os::backoff::jittered;
use crate::os::tasks;

const RETRY: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve an admission webhook that refuses parameters which a driver's guest refuses
    Webhook(Box<WebhookArgs>),
}

#[derive(clap::Args)]
pub struct WebhookArgs {
    /// The driver: builtin:NAME, a path, or oci://REFERENCE
    #[arg(long, env = "WASDRA_MODULE")]
    module: Option<ModuleRef>,

    /// Serve /validate, /healthz and /readyz here, over TLS
    #[arg(
        long,
        env = "WASDRA_LISTEN",
        value_name = "ADDR",
        default_value = ":8443"
    )]
    listen: String,

    /// The certificate chain in PEM; read again when it is renewed
    #[arg(long, env = "WASDRA_TLS_CERT", value_name = "FILE")]
    tls_cert: PathBuf,

    /// The certificate's private key in PEM
    #[arg(long, env = "WASDRA_TLS_KEY", value_name = "FILE")]
    tls_key: PathBuf,

    #[command(flatten)]
    drivers: ValidatorFlags,
}

pub async fn run(Command::Webhook(args): Command) -> Result<ExitCode> {
    let stop = CancellationToken::new();
    let (told_to_stop, token) = (stop_signal()?, stop.clone());
    let _listening = tasks::spawn("signals", async move {
        told_to_stop.await;
        token.cancel();
    });
    let start = async {
        let certificate = Certificate::read(args.tls_cert.clone(), args.tls_key.clone()).await?;
        let config = args.drivers.read_config(args.module.clone()).await?;
        let (fetcher, sandbox) = args.drivers.runtime().await?;
        let loader = Loader { fetcher, sandbox };
        let validators = watch::Sender::new(loader.load(&config).await?);
        let listener = observe::bind(&args.listen).await?;
        anyhow::Ok((certificate, config, loader, validators, listener))
    };
    let Some(started) = stop.run_until_cancelled(start).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let (certificate, config, loader, validators, listener) = started?;
    tracing::info!(
        "the webhook is at https://{}/validate",
        listener.local_addr()?
    );

    let problems = Problems::default();
    let follow = async {
        let Some(path) = &args.drivers.config else {
            return pending().await;
        };
        let file = ConfigFile::follow(path, args.drivers.limits.limits(), config);
        loader.follow(file, &validators, &problems).await;
    };
    tokio::select! {
        () = webhook::serve(listener, &certificate, validators.subscribe(), &stop) => {}
        () = certificate.keep_current(&problems) => {}
        () = follow => {}
    }
    Ok(ExitCode::SUCCESS)
}

struct Loader {
    fetcher: Fetcher,
    sandbox: Arc<Sandbox>,
}

impl Loader {
    async fn load(&self, config: &Config) -> Result<Arc<Validators>> {
        let Self { sandbox, fetcher } = self;
        let validators = Validators::load(sandbox, fetcher, config, Naming::BundledGuests).await?;
        for name in &validators.unable {
            tracing::warn!("{name} exports no validate, so all its parameters are admitted");
        }
        let drivers = validators.names().join(",");
        tracing::info!(drivers, "judging parameters");
        Ok(Arc::new(validators))
    }

    /// Puts each new config in force once all its drivers have loaded. Until then the old ones judge.
    async fn follow(
        &self,
        mut file: ConfigFile,
        validators: &watch::Sender<Arc<Validators>>,
        problems: &Problems,
    ) {
        let mut config = file.changed(problems).await;
        loop {
            let apply = async {
                loop {
                    let loaded = self.load(&config).await.context("the old config stays");
                    match problems.track("LoadFailed", "", loaded) {
                        Some(loaded) => break drop(validators.send_replace(loaded)),
                        None => sleep(jittered(RETRY)).await,
                    }
                }
                pending().await
            };
            config = tokio::select! {
                newer = file.changed(problems) => newer,
                never = apply => never,
            };
        }
    }
}
