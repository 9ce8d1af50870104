package main

import (
	"bytes"
	"image/color"
	"os"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// draw writes a chart with one panel for each workload.
func (r results) draw(path string) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	svg := vgsvg.New(660, 270)
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	tiles := draw.Tiles{Rows: 1, Cols: len(workloads), PadX: 20, PadTop: 12, PadBottom: 10, PadLeft: 12, PadRight: 14}
	for i, w := range workloads {
		p, err := r.panel(w, i == 0)
		if err != nil {
			return err
		}
		p.Draw(tiles.At(page, i, 0))
	}
	var text bytes.Buffer
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

func (r results) panel(w workload, legend bool) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Title.Padding = w.title, 8
	p.X.Label.Text, p.Y.Label.Text = "Fixed pool size", "Thousands a second"
	p.Legend.Left, p.Legend.XOffs, p.Legend.YOffs, p.Legend.TextStyle.Font.Size = true, 8, 4, 10
	p.Legend.Padding = 3
	var ticks plot.ConstantTicks
	for _, size := range sizes {
		ticks = append(ticks, plot.Tick{Value: float64(size), Label: strconv.Itoa(size)})
	}
	p.X.Scale, p.X.Tick.Marker, p.Y.Tick.Marker = plot.LogScale{}, ticks, plot.TickerFunc(wholeTicks)

	blue, dashed := color.RGBA{R: 0x0b, G: 0x72, B: 0xb5, A: 0xff}, []vg.Length{4, 3}
	for _, series := range []struct {
		name  string
		style draw.LineStyle
		rate  func(size int) float64
	}{
		{"cistern, AutoSize", draw.LineStyle{Color: blue, Width: 2.5}, func(int) float64 { return r.fresh(w) }},
		{"the same, after the other workload", draw.LineStyle{Color: blue, Width: 1.2, Dashes: dashed}, func(int) float64 { return r.switched(w) }},
		{"pgxpool", draw.LineStyle{Color: color.Gray{Y: 0x50}, Width: 1.5}, func(size int) float64 { return r.fixed(w, "pgxpool", size) }},
		{"database/sql", draw.LineStyle{Color: color.Gray{Y: 0xa8}, Width: 1.5}, func(size int) float64 { return r.fixed(w, "database-sql", size) }},
	} {
		var points plotter.XYs
		for _, size := range sizes {
			points = append(points, plotter.XY{X: float64(size), Y: series.rate(size) / 1000})
		}
		line, err := plotter.NewLine(points)
		if err != nil {
			return nil, err
		}
		line.LineStyle = series.style
		if p.Add(line); legend {
			p.Legend.Add(series.name, line)
		}
	}
	p.Y.Min, p.Y.Max = 0, 1.05*p.Y.Max
	return p, nil
}

// wholeTicks marks about five whole numbers. The space keeps a label off its mark.
func wholeTicks(_, highest float64) (ticks []plot.Tick) {
	for n := 0; float64(n) <= highest; n += 1 + int(highest/6) {
		ticks = append(ticks, plot.Tick{Value: float64(n), Label: strconv.Itoa(n) + " "})
	}
	return ticks
}
