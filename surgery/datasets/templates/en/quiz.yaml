# Model-written text-only questions with known answers. No fit uses them.

measuring:
  # Question template -> value of `{}` -> answer.
  facts:
    Which city is the capital of {}?:
      France: Paris
      Japan: Tokyo
      Italy: Rome
      Spain: Madrid
      Egypt: Cairo
      Germany: Berlin
      Russia: Moscow
      China: Beijing
      Greece: Athens
      Portugal: Lisbon
      Ireland: Dublin
      Austria: Vienna
      Poland: Warsaw
      Sweden: Stockholm
      Peru: Lima
      Cuba: Havana
      Thailand: Bangkok
      Canada: Ottawa
      Hungary: Budapest
      Finland: Helsinki
    Give the opposite of '{}'.:
      hot: cold
      up: down
      day: night
      fast: slow
      wet: dry
      early: late
      rich: poor
      heavy: light
      full: empty
      strong: weak
      "true": "false"
      high: low
      first: last
      black: white
    Which colour is {}, usually?:
      grass: green
      snow: white
      a banana: yellow
      coal: black
      blood: red
      a clear sky: blue
      a carrot: orange
      chocolate: brown
    State the number of {}, in figures.:
      days in a week: 7
      months in a year: 12
      hours in a day: 24
      minutes in an hour: 60
      sides of a square: 4
      cents in a dollar: 100
      wheels on a bicycle: 2
  number_template: The guide said to find {noun} {number}. Which {noun} should I find?
  addition_template: How much is {} + {}?
  # The answer is `dog`.
  name_template: Our cat is {cat} and our dog is {dog}. What is the dog's name?
  nouns: [bus, room, page, platform, gate, channel, aisle, table]
  pet_names: [Biscuit, Pepper, Mango, Shadow, Pickle, Clover, Ziggy, Maple]
