//go:build bench

package bench

import (
	"fmt"
	"html"
	"os"
	"strings"
	"testing"
)

// The chart's geometry, in pixels.
const (
	labelWidth = 270
	barsWidth  = 380
	chartWidth = labelWidth + barsWidth + 130
	rowHeight  = 26
)

// drawChart draws a bar for each result and a tick at its target.
func drawChart(t *testing.T, path string, comparisons []comparison) {
	widest := 1.0
	for _, c := range comparisons {
		widest = max(widest, c.ratio(pgshard, c.target.baseline), c.target.ratio)
	}
	x := func(ratio float64) float64 { return labelWidth + ratio/widest*barsWidth }

	var svg strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`,
		chartWidth, (len(comparisons)+2)*rowHeight)
	line(`<rect width="100%%" height="100%%" fill="white"/>`)
	line(`<text x="%d" y="20">Throughput against the baseline. The tick is the target.</text>`, labelWidth)
	for i, c := range comparisons {
		y := (i+1)*rowHeight + 10
		result := c.ratio(pgshard, c.target.baseline)
		line(`<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, y+13, html.EscapeString(c.name))
		line(`<rect x="%d" y="%d" width="%.1f" height="18" fill="#4682b4"/>`, labelWidth, y, x(result)-labelWidth)
		if c.target.ratio > 0 {
			line(`<rect x="%.1f" y="%d" width="2" height="24"/>`, x(c.target.ratio)-1, y-3)
		}
		line(`<text x="%.1f" y="%d">%s</text>`, x(max(result, c.target.ratio))+6, y+13, times(result, c.target.baseline))
	}
	line(`</svg>`)
	if err := os.WriteFile(path, []byte(svg.String()), 0o644); err != nil {
		t.Fatal(err)
	}
}
