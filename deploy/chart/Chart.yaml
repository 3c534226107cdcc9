apiVersion: v2
name: apivip
description: A node-local virtual IP for the Kubernetes apiserver
type: application
version: 0.3.0
appVersion: "0.3.0"
