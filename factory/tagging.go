package factory

import (
	"math"
	"strings"
	"time"

	"lakesync/actions/engine/config"
)

// tagKeys are the keys of --table_conf that have a sync tag its targets.
type tagKeys struct {
	config.Tagging
	mode     string
	duration time.Duration
	compact  bool
}

func (k *tagKeys) options() []option {
	modes := map[string]string{"none": "", "process-time": "process-time", "watermark": "watermark"}
	periods := map[string]time.Duration{"daily": 24 * time.Hour, "hourly": time.Hour, "two-hours": 2 * time.Hour}
	return []option{
		{name: "tag.automatic-creation", value: "none|process-time|watermark", set: into(&k.mode, oneOf(modes)),
			usage: "Tag all targets at one checkpoint after each period, by the clock or by the time that the log has reached."},
		{name: "tag.creation-period", value: "daily|hourly|two-hours", fallback: "daily", set: into(&k.Period, oneOf(periods)),
			usage: "The period. Its tag is named after its local beginning: `2031-05-09`, or `2031-05-09 07`."},
		{name: "tag.creation-period-duration", value: "DURATION", set: into(&k.duration, oneSecondOrMore),
			usage: "Any other period, with names such as `203105090708`."},
		{name: "tag.period-formatter", value: "with_dashes|without_dashes", set: into(&k.compact, oneOf(map[string]bool{"with_dashes": false, "without_dashes": true})),
			usage: "Whether the names have dashes."},
		{name: "tag.creation-delay", value: "DURATION", set: into(&k.Delay, zeroAs(0)), usage: "How long after a period to wait."},
		{name: "tag.num-retained-max", value: "N", set: into(&k.Keep, number(1, math.MaxInt32)), usage: "How many of these tags to keep."},
		{name: "tag.default-time-retained", value: "DURATION", set: into(&k.Retain, longDuration), usage: "How long to keep each."},
	}
}

func (k tagKeys) tagging() config.Tagging {
	switch {
	case k.mode == "":
		return config.Tagging{}
	case k.duration%time.Minute != 0:
		k.Period, k.Layout = k.duration, "20060102150405"
	case k.duration != 0:
		k.Period, k.Layout = k.duration, "200601021504"
	case k.Period < 24*time.Hour:
		k.Layout = "2006-01-02 15"
	default:
		k.Layout = time.DateOnly
	}
	k.BySource = k.mode == "watermark"
	if k.compact {
		k.Layout = strings.ReplaceAll(k.Layout, "-", "")
	}
	return k.Tagging
}
