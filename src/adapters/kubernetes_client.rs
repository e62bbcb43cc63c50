//! A client for an API server. It is put together here, since `kube`'s own looks names up through the C library, which a
//! static binary must not.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use hyper::Uri;
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::resolver;
use crate::problem::Problem;

type Connector = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// Where a name has several addresses, successive `attempt`s begin with each in turn.
pub fn connect(config: Config, attempt: usize) -> Result<Client> {
    let mut connector =
        TimeoutConnector::new(config.rustls_https_connector_with_connector(connector(&config, attempt)?)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, config.default_namespace))
}

fn connector(config: &Config, attempt: usize) -> Result<Connector> {
    let look_up = move |name: Name| async move {
        let mut addresses = resolver::resolve(name.as_str()).await.map_err(|error| format!("{error:#}"))?;
        let first = attempt % addresses.len();
        addresses.rotate_left(first);
        Ok::<_, BoxError>(addresses.into_iter().map(|address| SocketAddr::new(address, 0)))
    };
    let mut direct = HttpConnector::new_with_resolver(tower::service_fn(look_up));
    direct.enforce_http(false);
    direct.set_connect_timeout(config.connect_timeout);
    let Some(proxy) = proxy_for(config) else { return Ok(Connector::new(direct.map_err(BoxError::from))) };
    match proxy.uri().scheme_str() {
        Some("http") => {
            let tunnel = Tunnel::new(proxy.uri().clone(), direct);
            let tunnel = proxy.basic_auth().into_iter().fold(tunnel, |tunnel, auth| tunnel.with_auth(auth.clone()));
            Ok(Connector::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.uri().clone(), direct);
            let with_auth =
                |socks: SocksV5<_>, (user, password): (&str, &str)| socks.with_auth(user.into(), password.into());
            Ok(Connector::new(proxy.raw_auth().into_iter().fold(socks, with_auth).map_err(BoxError::from)))
        }
        _ => bail!(Problem::new(
            format!("nfsprep cannot use the proxy {}", proxy.uri()),
            "Give one that starts with http:// or socks5://, or put the API server into NO_PROXY."
        )),
    }
}

/// A kubeconfig's `proxy-url` always holds. `kube` puts `HTTPS_PROXY` in its place, which as for `kubectl` yields to
/// `NO_PROXY`, and never holds for loopback. A pod's own service account uses no proxy.
fn proxy_for(config: &Config) -> Option<Intercept> {
    let (proxy, server) = (config.proxy_url.as_ref()?, &config.cluster_url);
    let is_in = |variable| std::env::var(variable).is_ok_and(|value| value.parse::<Uri>().is_ok_and(|it| it == *proxy));
    if !["HTTPS_PROXY", "https_proxy"].into_iter().any(is_in) {
        return Matcher::builder().all(proxy.to_string()).build().intercept(server);
    }
    let host = server.host()?.trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    Matcher::from_env().intercept(server).filter(|_| !is_loopback)
}
