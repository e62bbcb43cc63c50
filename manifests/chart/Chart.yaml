apiVersion: v2
name: nfsprep
description: Gets every node ready for NFS, keeps it ready, and can run an NFS server on it
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [nfs, daemonset, node]
