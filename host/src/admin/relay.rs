//! `wasdra relay`: joins standard input and output to the admin socket. A command that runs outside
//! the pod reaches the socket by an exec of this.

use anyhow::Result;
use tokio::io::{AsyncWriteExt, copy, stdin, stdout};

use super::AdminClient;

/// Prints the host's [`Hello`](super::Hello) as a reply, and then carries one connection.
pub async fn relay(host: &AdminClient) -> Result<()> {
    let mut greeting = serde_json::to_vec(&Ok::<_, ()>(host.hello().await?))?;
    greeting.push(b'\n');
    let (mut from_host, mut to_host) = host.connect().await?.into_split();
    let mut output = stdout();
    output.write_all(&greeting).await?;
    output.flush().await?;
    let requests = async {
        // A host that refuses stops reading. Its reply says more than the failed write.
        copy(&mut stdin(), &mut to_host).await.ok();
        to_host.shutdown().await.ok();
        std::future::pending().await
    };
    let copied = tokio::select! {
        copied = copy(&mut from_host, &mut output) => copied,
        never = requests => never,
    };
    // A socket that closes with unread input ends in an error, after its last reply.
    output.flush().await?;
    Ok(copied.map(drop)?)
}
