create table words(word text);
insert into words with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < 50000)
	select 'word' || (n * 7919 % 10007) from numbers;
create index by_word on words(word);
select count(distinct word), max(word) from words;
drop table words;
