// Exercises goroutines, preemption signals, the garbage collector and a recovered SIGSEGV.
package main

import (
	"fmt"
	"os"
	"sort"
	"strings"
)

func main() {
	text, _ := os.ReadFile("words.txt")
	results := make(chan int)
	for part := 0; part < 4; part++ {
		go func(part int) {
			words := strings.Fields(string(text[part*len(text)/4 : (part+1)*len(text)/4]))
			sort.Strings(words)
			results <- sort.SearchStrings(words, "m")
		}(part)
	}
	fmt.Println(<-results + <-results + <-results + <-results)
	defer func() { fmt.Println(recover()) }()
	var pointer *int
	fmt.Println(*pointer)
}
