package deploy_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	alertsFile     = root + "/deploy/chart/files/alerts.yaml"
	alertTestsFile = root + "/deploy/monitoring/alerts_test.yaml"
	dashboardFile  = root + "/deploy/monitoring/dashboard.json"
	monitoringPage = root + "/docs/reference/metrics.md"
)

type rule struct {
	Alert, Expr, For    string
	Labels, Annotations map[string]string
}

type ruleGroups struct{ Groups []struct{ Rules []rule } }

func alerts(t *testing.T) []rule {
	t.Helper()
	return decode[ruleGroups](t, readFile(t, alertsFile)).Groups[0].Rules
}

func TestAlertsUnderPromtool(t *testing.T) {
	promtool := fromDebian(t, "prometheus", "usr/bin/promtool")
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", alertsFile}, {"test", "rules", alertTestsFile}} {
		if _, err := output(promtool, args...); err != nil {
			t.Error(err)
		}
	}
}

func TestEachAlertHasATestAndARemedy(t *testing.T) {
	tests, page := readFile(t, alertTestsFile), readFile(t, monitoringPage)
	for _, rule := range alerts(t) {
		for what, found := range map[string]bool{
			"test that it keeps quiet": strings.Contains(tests, "{alertname: "+rule.Alert+","),
			"test that it fires":       strings.Contains(tests, `ALERTS{alertname="`+rule.Alert+`"`),
			"row in the manual":        strings.Contains(page, "| `"+rule.Alert+"` | "+rule.Labels["severity"]+" | "+rule.For),
			"description":              rule.Annotations["description"] != "",
			"runbook_url of its page":  strings.HasPrefix(rule.Annotations["runbook_url"], "https://") && strings.HasSuffix(rule.Annotations["runbook_url"], "/"+rule.Annotations["runbook"]),
			"summary and remedy":       rule.Annotations["summary"] != "" && rule.Annotations["remedy"] != "",
		} {
			if !found {
				t.Errorf("%s has no %s", rule.Alert, what)
			}
		}
		path, anchor, _ := strings.Cut(rule.Annotations["runbook"], "#")
		if !slices.Contains(anchors(readFile(t, root+"/"+path)), anchor) {
			t.Errorf("%s points to %s, which has no heading %q", rule.Alert, path, anchor)
		}
	}
}

// anchors returns those of a page's headings, and the empty one for its top.
func anchors(page string) []string {
	found := []string{""}
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(words, " ", "-"))
	}
	return found
}
