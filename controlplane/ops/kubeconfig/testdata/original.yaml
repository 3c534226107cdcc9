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
    server: https://192.0.2.11:6443 # until it is replaced
    proxy-url: 'http://proxy.example.com:3128'
    tls-server-name: "api.example.com"

contexts:
- {name: here, context: {cluster: ours, user: me}}
users:
- {name: me, user: {token: secret}}
