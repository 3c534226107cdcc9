# The tests that need a kernel of their own. The Makefile includes this.

.PHONY: test-vm test-kind test-vagrant

test-vm: root ## the tests in QEMU guests: Linux 6.1 and 6.12, and a real kubelet; RUN=regexp picks some; SHARE=1 gives each kernel half
	$(STATIC) go test -count=1 -v -timeout 60m -run '$(RUN)' ./test/vm $(if $(SHARE),-share)

test-kind: ## the kubelet checks in kind; needs Docker and the Internet
	go test -count=1 -v -timeout 60m -run TestKind ./test/vm/kubeadm

test-vagrant: ## the kubelet checks in Vagrant; needs VirtualBox or libvirt, and the Internet
	go test -count=1 -v -timeout 90m -run TestVagrant ./test/vm/kubeadm
