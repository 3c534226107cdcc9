# Two clusters at one address.
apiVersion: v1
kind: Config
current-context: here
clusters:
- name: theirs
  cluster:
    server: https://192.0.2.11:6443
- name: ours
  cluster:
    certificate-authority: ca.crt
    # the first machine
    server: https://127.0.0.1:7445 # until it is replaced
    extensions:
    - extension:
        formerProxy: http://proxy.example.com:3128
        formerTLSName: api.example.com
        formerURL: https://192.0.2.11:6443
        version: 1
        vip: https://127.0.0.1:7445
      name: apivip.io/revert
    proxy-url: ''
    tls-server-name: "kubernetes"

contexts:
- {name: here, context: {cluster: ours, user: me}}
users:
- {name: me, user: {token: secret}}
