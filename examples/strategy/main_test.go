package main

func Example() {
	main()
	// Output:
	// a prefetch is refused: true
	// a checkout is served: true
}
