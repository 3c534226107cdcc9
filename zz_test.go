package x
import ("testing";"github.com/apivip/apivip/test/vm/guest";"github.com/apivip/apivip/test/lab/programs")
func TestX(t *testing.T){ t.Log(guest.Root(guest.Linux61)); t.Log(guest.Root(guest.Linux612)); t.Log(programs.System("qemu-system-x86_64")) }
