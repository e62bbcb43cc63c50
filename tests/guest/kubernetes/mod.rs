//! The manifests, the chart and the gate, against a real API server.

// All of them, since Kubernetes is a large download that needs `micromamba`.
mod slow;
