package doctor

// Code names a kind of finding. Codes are a promise to users' programs, and
// docs/reference/codes.md lists them all. An agent's warning keeps its own code.
type Code string

const (
	notRoot       Code = "not-root"
	kernelFeature Code = "kernel-feature"

	configInvalid Code = "config-invalid"
	stateDamaged  Code = "state-damaged"
	modeOverride  Code = "mode-override"

	agentDown    Code = "agent-down"
	agentUnready Code = "agent-unready"

	cgroupUnusable Code = "cgroup-unusable"
	cgroupMisses   Code = "cgroup-misses"

	hookBlocked     Code = "hook-blocked"
	hookShared      Code = "hook-shared"
	hookDetached    Code = "hook-detached"
	vipMissing      Code = "vip-missing"
	vipUntranslated Code = "vip-untranslated"

	credentialsMissing   Code = "credentials-missing"
	credentialsInvalid   Code = "credentials-invalid"
	credentialsExpiry    Code = "credentials-expiry"
	credentialsRefused   Code = "credentials-refused"
	credentialsForbidden Code = "credentials-forbidden"

	noBackend          Code = "no-backend"
	backendUnreachable Code = "backend-unreachable"
	backendUnready     Code = "backend-unready"
	backendForeign     Code = "backend-foreign"
	vipDeadEnd         Code = "vip-dead-end"
	vipEmpty           Code = "vip-empty"
	seedUnresolved     Code = "seed-unresolved"

	certificateForeign Code = "certificate-foreign"
	certificateName    Code = "certificate-name"
	certificateExpiry  Code = "certificate-expiry"

	heartbeatMissing Code = "heartbeat-missing"
	heartbeatStale   Code = "heartbeat-stale"

	firstBootKubeProxy Code = "first-boot-kube-proxy"
	firstBootStuck     Code = "first-boot-stuck"
	bootUnitMissing    Code = "boot-unit-missing"
	bootStateEmpty     Code = "boot-state-empty"

	bypassing         Code = "bypassing"
	ciliumOnRoot      Code = "cilium"
	sidecarMesh       Code = "sidecar-mesh"
	konnectivityStops Code = "konnectivity-stops"
)
