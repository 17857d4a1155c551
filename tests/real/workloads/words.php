<?php
$sum = 0;
foreach (file("words.txt") as $word)
    for ($i = 0; $i < strlen($word); $i++)
        $sum = ($sum * 31 + ord($word[$i]) + preg_match('/^[a-f]+z/', $word)) % 1000003;
echo $sum, "\n";
