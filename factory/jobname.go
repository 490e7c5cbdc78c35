package factory

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"lakesync/actions/engine/config"
	"lakesync/schema"
)

var validJobName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

func jobName(text string) (string, error) {
	if !validJobName.MatchString(text) {
		return "", fmt.Errorf("%q is not a valid job name; use up to 64 letters, digits, '_', '.' and '-', and do not begin with '.' or '-'", text)
	}
	return text, nil
}

var notInJobName = regexp.MustCompile(`[^a-z0-9]+`)

// selectionID is also a MySQL job's default name. It depends on what the job selects and where it writes, and not
// on the host, so a job keeps its name over a failover. Stored jobs are found
// by it: what goes into it must not change.
func selectionID(job config.Job) string {
	var patterns []string
	for _, filter := range []schema.Filter{job.Selection.Databases, job.Selection.Tables} {
		for _, p := range filter.Include {
			patterns = append(patterns, "+"+p.Text())
		}
		patterns = append(patterns, "-"+filter.Exclude.Text())
	}
	for _, p := range job.Selection.Qualified.Include {
		patterns = append(patterns, "+"+p.Text(), "-"+job.Selection.Qualified.Exclude.Text())
	}
	identity, _ := json.Marshal([]any{patterns, job.Naming}) // strings and maps of strings cannot fail
	if job.Naming.KeepsDatabase {                            // a pipeline file's patterns all begin with that flag
		return nameJob(strings.TrimPrefix(patterns[0], "+(?i)"), identity)
	}
	return nameJob(patterns[0], identity)
}

func nameJob(subject string, identity []byte) string {
	stem := strings.Trim(notInJobName.ReplaceAllString(strings.ToLower(subject), "_"), "_")
	return fmt.Sprintf("%.24s_%.4x", cmp.Or(stem, "db"), sha256.Sum256(identity))
}
