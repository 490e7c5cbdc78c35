package main

import (
	"cmp"
	"flag"
	"fmt"
	"html"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

var chartPath = flag.String("chart", "", "peers: write the results to this SVG file")

// drawChart draws a bar for each time, with a JVM's start-up in a lighter shade.
func drawChart(copies, catchUps []result) error {
	if *chartPath == "" {
		return nil
	}
	const width, labels, bars, line = 760, 170, 440, 24
	longest := slices.MaxFunc(slices.Concat(copies, catchUps), func(a, b result) int { return cmp.Compare(a.seconds(), b.seconds()) })
	scale := bars / longest.seconds()
	var body strings.Builder
	y := 0
	panel := func(title string, results []result) {
		y += line
		fmt.Fprintf(&body, "<text x='10' y='%d' font-weight='bold'>%s</text>\n", y, fmt.Sprintf(title, humanize.Comma(int64(results[0].rows))))
		for _, r := range results {
			y += line
			colour := "#8a94a0"
			if r.name == "lakesync" {
				colour = "#0b6bcb"
			}
			fmt.Fprintf(&body, "<text x='%d' y='%d' text-anchor='end'>%s</text>\n", labels-10, y, html.EscapeString(r.name))
			const bar = "<rect x='%.1f' y='%d' width='%.1f' height='16' fill='%s' opacity='%g'/>\n"
			fmt.Fprintf(&body, bar, float64(labels), y-13, r.startUp()*scale, colour, 0.4)
			fmt.Fprintf(&body, bar, labels+r.startUp()*scale, y-13, (r.seconds()-r.startUp())*scale, colour, 1.0)
			fmt.Fprintf(&body, "<text x='%.1f' y='%d'>%.1f s, %.0f MiB</text>\n", labels+r.seconds()*scale+6, y, r.seconds(), r.peakMiB())
		}
		y += line / 2
	}
	panel("Copy %s orders (shorter is better; the light part is a JVM starting)", copies)
	panel("Catch up on %s changes", catchUps)
	return os.WriteFile(*chartPath, fmt.Appendf(nil, `<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>
<rect width='100%%' height='100%%' fill='white'/>
%s</svg>
`, width, y, &body), 0o666)
}
