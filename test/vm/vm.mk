.PHONY: test-vm

test-vm: root ## the tests in QEMU guests: Linux 6.1 and 6.12, and a real kubelet; RUN=regexp picks some
	go test -count=1 -v -timeout 45m -run '$(RUN)' ./test/vm
