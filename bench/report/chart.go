package main

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

var panels = [][]struct{ row, title string }{
	{{"paced", "A service: 50,000 loans a second"}, {"1-goroutine", "1 goroutine in a tight loop"}},
	{{"64-goroutines", "64 goroutines"}, {"64-exhausted", "64 goroutines, pool exhausted"}},
}

// drawChart draws one panel of bars for each of the headline shapes: the time of
// an acquire and release, as a multiple of cistern's.
func drawChart(t *table, path string) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	plots := make([][]*plot.Plot, len(panels))
	for i, line := range panels {
		for _, panel := range line {
			p, err := bars(t, panel.row)
			if err != nil {
				return err
			}
			p.Title.Text = panel.title + fmt.Sprintf(" (1× is %.0f ns)", t.median(panel.row, "cistern"))
			plots[i] = append(plots[i], p)
		}
	}

	svg := vgsvg.New(660, 300)
	canvas := draw.New(svg)
	canvas.SetColor(color.White) // readable on a dark page too
	canvas.Fill(canvas.Path())
	const gap = vg.Length(14)
	tiles := draw.Tiles{Rows: len(plots), Cols: len(plots[0]), PadX: gap, PadY: gap, PadTop: gap, PadBottom: gap, PadLeft: gap, PadRight: gap}
	for i, line := range plot.Align(plots, tiles, canvas) {
		for j, tile := range line {
			plots[i][j].Draw(tile)
		}
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = svg.WriteTo(f)
	return errors.Join(err, f.Close())
}

func bars(t *table, row string) (*plot.Plot, error) {
	p := plot.New()
	var names []string
	var values plotter.XYLabels
	for _, pool := range slices.Backward(t.pools) {
		times, y := t.ratio(row, pool), float64(len(names))
		bar, err := plotter.NewBarChart(plotter.Values{times}, 13)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, y, 0, color.Gray{Y: 0xb4}
		if pool == "cistern" {
			bar.Color = color.RGBA{R: 0x0b, G: 0x72, B: 0xb5, A: 0xff}
		}
		p.Add(bar)
		names = append(names, strings.NewReplacer("-sql", "/sql", "channel", "bare channel", "vitess", "Vitess").Replace(pool))
		values.XYs, values.Labels = append(values.XYs, plotter.XY{X: times, Y: y}), append(values.Labels, fmt.Sprintf("%.1f×", times))
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 4, Y: 1}
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.Y.Padding = 6
	p.HideX()
	p.X.Max *= 1.05
	p.Title.Padding = 6
	return p, nil
}
