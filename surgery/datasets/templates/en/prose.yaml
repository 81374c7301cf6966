# Model-written general text. `measuring` paragraphs are used only for evaluation.
fitting:
  - >-
    The Nile flows north through eastern Africa to the Mediterranean Sea. Its two main branches meet at
    Khartoum. For thousands of years, the annual flood left a layer of dark silt on the fields of Egypt, and
    farmers planned their whole year around it. Dams now control most of that flow.
  - >-
    Thanks for letting us know that your parcel arrived damaged. We have sent a replacement, which should
    reach you within 3 working days. There is no need to return the broken item. If anything else in the box
    was affected, just reply to this message and we will sort it out.
  - >-
    The rain had stopped by the time she reached the farmhouse. A single lamp was burning in the kitchen. She
    stood at the gate for a long while, rehearsing what she would say, until the dog noticed her and began to
    bark. "You took your time," her brother called from the door.
  - >-
    Rinse the rice in cold water until the water runs clear. Put it in a pan with one and a half times its
    volume of water and a pinch of salt. Bring it to the boil, cover, and turn the heat down low. After 12
    minutes, take it off the stove and let it rest.
  - >-
    The town council voted on Tuesday to repair the old footbridge. Work is expected to begin in March and
    last about 5 months. Residents have complained for years that the detour adds twenty minutes to the walk
    to school. A temporary crossing will open next week.
  - >-
    Compound interest is interest earned on earlier interest. At 5 percent a year, a deposit of 100 dollars
    grows to about 163 dollars in a decade. The effect is small at first and much larger later on. The same
    arithmetic works against anyone who carries a balance on a credit card.
  - >-
    Has anyone else had trouble with tomato leaves turning yellow? Mine are in big pots on a sunny balcony,
    and I water them every evening. The lower leaves go first, then it creeps up the stem. My neighbor thinks
    they need feeding, but I suspect the drainage.
  - >-
    Plants make their own food through photosynthesis. Chlorophyll in the leaves absorbs light, and the plant
    uses that energy to turn water and carbon dioxide into sugar. Oxygen is released along the way. Nearly
    every food chain on land depends on this process.
  - >-
    The home side scored twice in the last ten minutes to win 3-2. They had looked beaten at half time, and
    some fans were already heading for the exits. A substitute headed in the equalizer from a corner. The
    winner came from a long shot that slipped under the goalkeeper.
  - >-
    I have used these headphones every day for about six months. The sound is clear and the battery easily
    lasts a working week. My only complaint is that the headband starts to pinch after a couple of hours. For
    the price, though, I would happily buy them again.
  - >-
    Printing with movable metal type spread across Europe after 1450. Books that had taken months to copy
    could now be made by the hundred. Prices fell, and more people had a reason to learn to read. By 1500,
    presses were at work in more than 200 towns and cities.
  - >-
    Hi everyone, the planning meeting has moved to Thursday at 10. We will be in the small room on the second
    floor. Please read the draft budget beforehand and bring any questions, since we need to agree on the
    figures by Friday. Let me know if the new time is a problem.
  - >-
    Version control keeps a history of every change to a project. Each commit records what changed and why.
    Developers work on separate branches and merge them when a feature is ready, so an unfinished experiment
    never breaks the main copy. Mistakes are easy to undo.
  - >-
    Most adults need between seven and nine hours of sleep. Going to bed at the same time each night helps
    more than people expect. Keep the room cool and dark, and avoid coffee late in the afternoon. If you lie
    awake for long, get up and read until you feel drowsy.
  - >-
    Kyoto was the capital of Japan for more than a thousand years. Visitors come for its temples, gardens and
    narrow wooden streets. Spring and autumn are the busiest seasons, so rooms should be booked well ahead.
    The main sights are quietest just after sunrise.
  - >-
    Sure, here is a simple way to think about fractions. Imagine a pizza cut into 8 equal slices. If you eat 2
    of them, you have eaten two eighths, which is the same as one quarter. The bottom number counts all the
    slices, and the top number counts the ones you took.
  - >-
    The detective turned the envelope over and held it to the light. There was no stamp, so someone had
    delivered it by hand. "Who else has a key to this building?" he asked. The caretaker looked at his shoes
    and said that he would have to think about it.
  - >-
    Tenants should read the whole lease before signing it. The document sets out the rent, the length of the
    agreement and who pays for repairs. Take photographs of every room on the day you move in. They can settle
    an argument about the deposit a year later.
  - >-
    Jazz grew out of blues and ragtime in the early twentieth century. New Orleans is usually named as its
    birthplace. Players take turns improvising over a shared pattern of chords, so no two performances of a
    tune are alike. The style soon spread to Chicago and New York.
  - >-
    Shares in the retailer fell 6 percent after it cut its forecast. Sales were flat in the third quarter,
    while wages and transport costs continued to rise. The company plans to close 14 of its smaller stores.
    Analysts said the holiday season would be decisive.
  - >-
    Honeybees live in colonies with a single queen. The workers gather nectar, build the comb and care for the
    young. A forager that finds good flowers performs a dance that tells the others their direction and
    distance. In winter, the bees cluster together to keep warm.
  - >-
    To fix a flat bicycle tire, first take the wheel off the frame. Lever one side of the tire over the rim
    and pull out the tube. Pump in a little air and listen for the leak. Before you fit the patched tube,
    check the inside of the tire for glass or thorns.
  - >-
    We are sorry that you were charged twice for your subscription. The second payment has been refunded to
    your original card. Depending on your bank, it may take up to 5 days to appear on your statement. Your
    plan and renewal date have not changed.
  - >-
    The old king had three daughters and only one horse. On the first day of spring he called them into the
    courtyard. Whoever could bring him something that had never been seen before, he said, would have the
    horse and the kingdom too. The youngest went to fetch an egg.
  - >-
    A new bakery opened on the high street on Saturday morning. The queue reached the corner before the doors
    were unlocked. Its owners, who used to sell bread from a market stall, said they had run out of everything
    by noon. They hope to hire two more staff.
  - >-
    The Moon takes about 27 days to orbit the Earth. It turns once on its axis in the same time, which is why
    we always see the same face. The dark patches are plains of ancient lava. With almost no air to wear them
    away, its craters last for billions of years.
  - >-
    Update on the puppy, since a few of you asked. She finally slept through the night on Sunday! Moving the
    crate into our bedroom made all the difference, so thanks to whoever suggested that. Now we just have to
    convince her that socks are not food.
  - >-
    The hotel is a short walk from the station and easy to find. Our room was small but spotless, with a view
    over the rooftops. Breakfast was the highlight, especially the fresh fruit and pastries. Light sleepers
    should ask for a room at the back, away from the traffic.
  - >-
    Roman engineers built aqueducts to carry water into their cities. The channels sloped very gently, so that
    gravity did all the work. Most of the route ran underground, although the tall stone arches are what
    people remember. Several are still standing today.
  - >-
    Dear hiring team, I am writing to apply for the role of office manager. I have spent the past 4 years
    running a busy front desk. In that time I introduced a new booking system and trained six colleagues to
    use it. I would welcome the chance to discuss the position.
  - >-
    Inflation is a general rise in prices over time. When it is high, the same wage buys less each month.
    Central banks usually respond by raising interest rates, which makes borrowing dearer and slows spending.
    Many of them aim for a rate of about 2 percent.
  - >-
    A marathon is a little over 42 kilometers long. Most beginners train for at least four months, adding a
    little distance each week. The commonest mistake on race day is starting too fast. Experienced runners
    hold back early and save something for the final hour.
  - >-
    A database index works much like the index of a textbook. It lets the system find matching rows without
    reading the whole table. Queries become faster, but every insert has a little more work to do. It pays to
    index only the columns that you search often.
  - >-
    Vaccines train the immune system to recognize a germ. They present a harmless piece or weakened form of
    it, and the body responds by making antibodies. Memory cells remain long afterwards. If the real infection
    arrives, the response is much quicker.
  - >-
    Nobody on the station had heard from Earth in nine days. The engineer blamed the antenna, and the doctor
    blamed the engineer. On the tenth morning a green light began to blink above the console. They all stared
    at it, and none of them wanted to be the one to answer.
  - >-
    Before painting a room, wash the walls and fill any cracks. Cover the floor and put tape along the edges
    of the woodwork. Use a brush for the corners and a roller for everything else. Two thin coats will look
    better and last longer than one thick one.
  - >-
    Heavy snow closed dozens of schools across the county on Monday. Plows worked through the night, but many
    side roads were still blocked at dawn. Police urged drivers to stay at home unless their trip was
    essential. Milder weather is forecast for the weekend.
  - >-
    The Sahara is the largest hot desert in the world. Sand dunes cover only part of it, and much of the rest
    is bare rock and gravel. Days can be fiercely hot while nights are surprisingly cold. Towns have grown up
    around oases, where groundwater reaches the surface.
  - >-
    If you have forgotten your password, choose the reset option on the login page. We will send you a link
    that is valid for 30 minutes. Check your spam folder if it does not arrive. Once you have picked a new
    password, you will need to sign in again on each device.
  - >-
    This film takes almost an hour to get going. Once the two sisters finally set off on their road trip,
    though, it becomes funny and unexpectedly moving. The photography is gorgeous throughout. I left the
    cinema wanting to call my own family, which is surely the point.
  - >-
    Good question, and the short answer is that both are correct. British writers tend to use one spelling and
    American writers the other. What matters most is being consistent within a single document. If your school
    or employer has a style guide, follow that.
  - >-
    The Industrial Revolution began in Britain in the eighteenth century. Spinning and weaving moved from
    cottages into large mills. Towns grew quickly as families left the countryside in search of wages. Working
    days were long, and laws to protect children came slowly.
  - >-
    An emergency fund is money set aside for the unexpected. A common target is three to six months of
    essential spending. Keep it somewhere safe and easy to reach, separate from the account you use every day.
    Even a small amount saved each week adds up.
  - >-
    She saved two match points before taking the second set. From then on her serve was almost untouchable,
    and her opponent began to tire in the afternoon heat. The final lasted nearly three hours. It is her first
    tennis title since a wrist injury last spring.
  - >-
    Just a quick note to say thank you for last weekend. The children have not stopped talking about the
    treehouse. I think we left a blue raincoat hanging in your hall, but there is no hurry to send it back.
    You must come and stay with us in the summer.
  - >-
    Earthquakes happen when rock suddenly slips along a fault. Stress builds up over many years as the plates
    of the crust push past one another. The energy travels outward in waves. Smaller aftershocks can continue
    for weeks or months after the main event.
  - >-
    My car makes a squealing noise for the first minute on cold mornings. It goes away completely once the
    engine warms up. I had the brakes checked in June and they were fine. Could it be a loose belt, and is
    that something a beginner can replace at home?
  - >-
    Coffee is made from the roasted seeds of a tropical shrub. Brazil grows more of it than any other country.
    Light roasts keep more of the fruit's acidity, while dark roasts taste bitter and smoky. The beans lose
    their flavor quickly once they have been ground.
  - >-
    He had practiced the speech all week in front of the mirror. Now, with two hundred wedding guests looking
    at him, he could not recall a word. He folded the paper and put it back in his pocket. "I met the groom
    when we were six," he began, "and he bit me."
  - >-
    Volunteers collected 85 bags of litter from the beach on Sunday. Plastic bottles and fishing line made up
    most of the haul. Organizers said the turnout was the best they had seen, despite a cold wind. The next
    cleanup is planned for the first weekend in May.
  - >-
    To remove a red wine stain, act as quickly as you can. Blot the fabric with a clean cloth, but do not rub
    it. Rinse from the back with cold water, then work in a little liquid detergent. Make sure the mark has
    gone before drying, because heat will set it.
  - >-
    Chess is played on a board of 64 squares. Each player begins with sixteen pieces, and white always moves
    first. Beginners are usually taught to control the center and to castle early. The game ends when a king
    is attacked and has no way to escape.
  - >-
    The latest update fixes a crash that occurred when opening large files. Search results now load about
    twice as fast. We have also added a dark theme, which you can turn on in the settings menu. Older projects
    will be converted automatically the first time you open them.
  - >-
    The heart is a muscle about the size of a fist. Its right side sends blood to the lungs, and its left side
    pumps blood to the rest of the body. Valves keep the flow moving in one direction. At rest, it usually
    beats between 60 and 100 times a minute.
  - >-
    We booked a table for four and were seated straight away. The noodles were excellent, with a rich broth
    and plenty of fresh herbs. Service slowed down as the place filled up, and one starter never arrived. They
    took it off the bill without any fuss.
  - >-
    The Berlin Wall divided the city from 1961 until 1989. Families and friends were separated almost
    overnight. When the crossings finally opened, crowds climbed onto the concrete and celebrated until
    morning. Germany was reunited less than a year later.
  - >-
    Your flight has been rescheduled and will now depart 2 hours later. Your seat and baggage allowance remain
    the same. If the new time does not suit you, you may switch to another flight free of charge. We apologize
    for the disruption to your plans.
  - >-
    The tide was out, and the boats lay tilted in the mud. The boy walked along the wall with his hands in his
    pockets, counting the gulls. His grandfather had promised to be back before dark. Far away, beyond the
    point, a small brown sail was turning toward home.
  - >-
    An index fund holds a small piece of many companies at once. It aims to match the market, not to beat it.
    Because nobody is paid to pick the shares, fees tend to be low. Its value can still fall sharply, so it
    suits money that will not be needed for years.
  - >-
    Unpopular opinion, but the first game in the series is still the best. The map was smaller, yet every
    corner had something worth finding. The sequels just bury you in side quests and crafting menus. I
    replayed it last month and it holds up really well.
  - >-
    Octopuses have eight arms, three hearts and no bones. They can squeeze through tiny gaps and change color
    in a fraction of a second. In laboratories they have learned to open jars and find their way through
    mazes. Most species live for only a year or two.
  - >-
    Start your essay by stating the main argument in one sentence. Give each paragraph a single point and
    support it with evidence. Deal fairly with the strongest objection you can think of. When the draft is
    finished, read it aloud and cut whatever you stumble over.
  - >-
    Bus fares in the city will rise by 10 cents from January. The transit authority says the increase is
    needed to cover fuel and maintenance. Students and pensioners will keep their discounts. Two routes to the
    northern suburbs will also run later in the evening.
  - >-
    Canada is the second largest country in the world by total area. It has ten provinces and three
    territories, and its capital is Ottawa. English and French are both official languages. Most of the
    population lives in the south, fairly close to the border.
  - >-
    Hello, I wanted to follow up on the invoice we sent last month. Our records show that it was due on the
    15th and is still unpaid. It may simply have been overlooked, so I have attached another copy. Could you
    tell me when we should expect the payment?
  - >-
    The visitors led by 12 points going into the fourth quarter. Then their shots stopped falling, and the
    crowd sensed a chance. A steal and a quick layup tied the game with 20 seconds left. In overtime, the
    hosts made every free throw and held on to win.
  - >-
    Water expands when it freezes, which is unusual for a liquid. That is why ice floats and why pipes burst
    in winter. A lake freezes from the top down, and the layer of ice shelters the water below. Fish can
    survive there until the thaw comes in spring.
  - >-
    It sounds like you have had a really exhausting week. Feeling nervous in a new job is very common, and it
    does not mean you are doing badly. Try writing down one thing that went well each day. It may also help to
    ask your manager what to focus on first.
  - >-
    The Silk Road was a network of trade routes across Asia. Few merchants traveled its whole length, and
    goods passed through many hands on the way. Cloth, spices and horses moved between distant markets.
    Religions, inventions and diseases traveled with them.
  - >-
    This vacuum cleaner is light enough to carry upstairs in one hand. It does a great job on hard floors and
    a decent one on rugs. The dust container is tiny, however, and I have to empty it after every room. Four
    stars, mainly because it is so quiet.
  - >-
    The dragon was smaller than the songs had suggested. It lay curled around a heap of spoons, snoring
    gently. The knight lowered her sword and wondered what she was going to tell the village. After a moment,
    one yellow eye opened and looked her up and down.
  - >-
    If your wireless connection keeps dropping, restart the router first. Place it in the open, away from
    thick walls and large metal objects. Then check whether the problem affects every device or only one. If
    they all lose the signal together, the line may be at fault.
  - >-
    Impressionist painters often worked outdoors to catch the changing light. They used short, visible strokes
    and bright colors. Critics at their first exhibition in 1874 thought the pictures looked unfinished. Today
    those works draw some of the largest crowds in any museum.
  - >-
    The regional hospital has opened a new wing for children. It has 40 beds, a playroom and space for parents
    to stay overnight. Local fundraising covered almost a third of the cost. Staff say that fewer families
    will now have to travel long distances for treatment.
  - >-
    A fixed rate mortgage keeps the same payment for an agreed period. A variable rate may start lower, but it
    can rise with little warning. The right choice depends on how much uncertainty your budget can bear.
    Remember to compare the fees as well as the headline rate.
  - >-
    Whisk two eggs with a cup of milk and a spoonful of melted butter. Stir in a cup of flour and two
    teaspoons of baking powder. A few lumps in the batter will do no harm. Cook the pancakes in a hot pan,
    turning each one when bubbles appear on the surface.
  - >-
    I started learning guitar at 45 and honestly wish I had done it sooner. The first month was rough on the
    fingertips. What helped most was playing ten minutes every day instead of two hours on Sunday. Pick songs
    you actually like and the chords will follow.
  - >-
    DNA carries the instructions that living things use to grow. The molecule is shaped like a twisted ladder,
    with rungs made from four chemical bases. Their order spells out the recipes for proteins. Each time a
    cell divides, the whole sequence is copied.
  - >-
    Dear parents, our class will visit the science museum next Wednesday. The coach leaves at 9 and returns
    before the end of the school day. Children should bring a packed lunch and a waterproof coat. Please sign
    the permission form and return it by Monday.
  - >-
    Mount Everest stands on the border between Nepal and China. Its summit is about 8,849 meters above sea
    level. Climbers spend weeks at lower camps while their bodies adjust to the thin air. Most attempts are
    made in May, when the winds briefly ease.
  - >-
    A unit test checks one small piece of a program in isolation. It supplies a known input and compares the
    result with the expected value. Good tests run quickly and fail for only one reason. When you fix a bug,
    add a test so that it stays fixed.
  - >-
    The last train had gone, and the waiting room smelled of wet coats. An old woman was peeling an orange in
    one long ribbon. Without looking up, she held out half of it to the soldier beside her. They ate in
    silence and listened to the clock above the door.
  - >-
    The riders reached the foot of the final climb together. With 4 kilometers to go, the youngest member of
    the group attacked and nobody could follow. He crossed the line almost a minute clear. The race continues
    tomorrow with a flat stage for the sprinters.
  - >-
    You can return any unworn item within 30 days of delivery. Please keep the tags attached and use the
    original packaging if you can. Exchanges for a different size are free. Once the warehouse has checked the
    item, we will send you a confirmation.
  - >-
    Farming began in the Middle East more than ten thousand years ago. People who had gathered wild grain
    started to sow and store it. Permanent villages followed, along with herds of sheep and goats. Agriculture
    also arose independently in China and the Americas.
  - >-
    The novel follows three generations of a family that runs a shoe shop. Very little happens, and yet I
    could hardly put it down. The author has a wonderful ear for the way relatives avoid saying what they
    mean. Only the final chapter feels a little rushed.
  - >-
    Solar panels convert sunlight directly into electricity. They still work on cloudy days, although their
    output is lower. An inverter changes the current into the form that household appliances use. Any surplus
    can be stored in a battery or sold to the grid.
  - >-
    Firefighters were called to a warehouse shortly after midnight. About 30 of them worked for four hours to
    bring the blaze under control. No one was hurt, but people living nearby were told to keep their windows
    shut. The cause is still being investigated.
  - >-
    Here are a few ideas for a rainy afternoon with small children. You could build a den from blankets and
    eat lunch inside it. A treasure hunt with picture clues takes only minutes to prepare. If all else fails,
    put on boots and go and jump in the puddles.
  - >-
    Prices in a market depend on supply and demand. When a harvest fails, buyers compete for less fruit and
    the price goes up. Higher prices encourage growers to plant more the following year. Economists call the
    point where the two sides balance an equilibrium.
  - >-
    Stand with your feet about as wide apart as your shoulders. Push your hips back and bend your knees, as
    though you were sitting down on a low chair. Keep your heels on the floor and your chest lifted. Three
    sets of 10 squats are plenty for a beginner.
  - >-
    My roommate keeps leaving dishes in the sink for days. I have tried hints, jokes and a chart on the
    fridge, and nothing works. We get along well otherwise, so I do not want a big fight. How would you bring
    it up without sounding like somebody's parent?
  - >-
    Spanish developed from the Latin spoken in the Iberian Peninsula. It later borrowed thousands of words
    from Arabic. Today it is an official language in about twenty countries, and Mexico has the most speakers.
    Its spelling follows pronunciation quite closely.
  - >-
    The cat had decided that the new baby was a mistake. It watched from the top of the wardrobe as visitors
    came and went with flowers. For three weeks it stayed out of the nursery. Then one morning they found it
    asleep beside the cot, facing the door like a guard.
  - >-
    I will be out of the office from Monday until the end of next week. The quarterly report is finished and
    saved in the shared drive. Anything urgent should go to the operations team, who have been fully briefed.
    I will answer other messages when I get back.
  - >-
    Lightning is a giant spark caused by charge building up in a cloud. It heats the air so suddenly that the
    air expands with a bang. Light travels far faster than sound, so the flash arrives first. A gap of three
    seconds means the strike was about a kilometer away.
  - >-
    The first powered airplane flights took place in December 1903. The longest of that day lasted just under
    a minute. Within twenty years, aircraft were carrying mail and paying passengers between cities. Jet
    engines later made long journeys a matter of hours.
  - >-
    Cricket is played between two teams of eleven. One side bats and tries to score runs while the other bowls
    and fields. The shortest professional matches are over in an evening. A Test match can last five days and
    still end without a winner.
  - >-
    A flashing light on the dishwasher usually means it is not draining. Switch off the power and take out the
    lower rack. Twist the filter to remove it, then rinse away any trapped food. If water still collects in
    the bottom, we can arrange for an engineer to visit.
  - >-
    These boots needed about a week of wear before they felt comfortable. Since then I have walked through
    bogs and streams without once getting wet feet. The grip on loose rock is excellent. They run small, so
    order half a size up if you wear thick socks.
  - >-
    Machine learning systems find patterns in examples. During training, a model makes predictions and is
    adjusted to reduce its errors. It is then tested on data that it has never seen. A model that only
    memorizes its examples will do poorly on new ones.
  - >-
    A jury listens to the evidence and decides questions of fact. The judge explains the law and makes sure
    that the trial is fair. In a criminal case, the burden of proof lies with the prosecution. The accused
    person is presumed innocent until proven guilty.
  - >-
    Students at a local high school have won a national robotics contest. Their machine sorted 50 colored
    blocks in under two minutes. The team built it after class, mostly from donated parts. They plan to spend
    the prize money on tools for the school workshop.
  - >-
    The Amazon rainforest spreads across much of northern South America. Its canopy is so dense that little
    sunlight reaches the ground. The trees release huge amounts of moisture, which falls again as rain. Large
    areas have been cleared for cattle and crops.
  - >-
    "You said you knew the way," she whispered. He turned the map around and frowned at it. The path had ended
    an hour ago, and the pines all looked exactly alike. Somewhere below them they could hear running water,
    so they picked up their packs and started down.
  - >-
    Insurance spreads the cost of rare losses across many people. Each customer pays a premium, and the pool
    covers those who make a claim. Choosing a higher deductible usually lowers the price. Read the exclusions
    carefully, since flood damage often needs its own policy.
  - >-
    For sharper photographs, hold the camera with both hands. Focus on the eyes when you are taking a
    portrait. Soft light near a window is kinder to faces than direct sun at midday. Try moving closer before
    you zoom, and check the background for clutter.
  - >-
    Finally finished my first knitted sweater after eight months! One sleeve is slightly longer than the
    other, but I am calling that a design feature. I had to unravel the collar three times. Any suggestions
    for an easier second project would be very welcome.
  - >-
    Antibiotics kill bacteria or stop them from multiplying. They have no effect on viruses, so they will not
    cure a cold. Each use gives resistant strains a chance to survive and spread. For that reason, doctors try
    to prescribe them only when they are needed.
  - >-
    The Great Pyramid at Giza was built about 4,500 years ago. It served as a royal tomb and was once covered
    in smooth white limestone. Excavations nearby have uncovered the bakeries and houses of the workers. It
    remained the tallest building on Earth for millennia.
  - >-
    Thank you for coming in for an interview on Friday. The panel enjoyed meeting you and was impressed by
    your presentation. We would like to invite you back for a short conversation with the rest of the team.
    Please tell us which afternoons would suit you next week.
  - >-
    The swimmer touched the wall a tenth of a second ahead of her rival. She had been fourth at the final
    turn. Her coach said afterwards that they had worked all winter on the last 25 meters. The time is a club
    record and earns her a spot at the national championships.
  - >-
    Keep at least two copies of any file that you would hate to lose. One can live on an external drive and
    the other somewhere outside your home. Set the backup to run automatically. Every few months, restore a
    file to make sure that the process really works.
  - >-
    Venice is built on more than a hundred small islands in a lagoon. Its buildings rest on wooden piles
    driven deep into the mud. There are no cars in the old center, so everything moves by boat or on foot.
    High tides sometimes flood the lowest squares.
  - >-
    To find the average, add the values and divide by how many there are. For 4, 6 and 11, the total is 21 and
    the mean is 7. The median is the middle value, which in this case is 6. It is often the better summary
    when a few extreme values distort the picture.
  - >-
    The factory whistle blew, and the street filled with bicycles. From the upstairs window the girl searched
    for her father's gray cap. He was always among the last, riding slowly with one hand on the handlebar.
    Tonight he was walking, and he carried a cardboard box.
  - >-
    Farmers in the valley expect their best apple crop in a decade. A mild spring and steady summer rain have
    left the branches heavy with fruit. The main worry now is finding enough pickers. Several growers are
    opening their gates to the public on weekends.
  - >-
    The mattress came rolled in a box and took a day to reach full size. There was a faint chemical smell,
    which soon faded. It is firmer than the description suggests, but my back has stopped aching in the
    mornings. My partner finds it a bit too warm.
  - >-
    Atoms consist of a tiny nucleus surrounded by electrons. The number of protons determines which element an
    atom is. Hydrogen has one, carbon has six and oxygen has eight. The periodic table arranges the elements
    so that those with similar behavior fall in the same column.
  - >-
    Your table reservation has been changed to 7 on Saturday evening. We have noted that one guest is
    vegetarian and another needs a high chair. Parking is available behind the building. If your plans change
    again, a day's notice would be much appreciated.
  - >-
    A small business can be profitable and still run out of cash. Customers may take two months to pay, while
    wages are due every week. A simple forecast shows when the gaps are likely to appear. Sending bills
    promptly is often the cheapest way to close them.
  - >-
    The Black Death reached Europe in 1347 and spread along trade routes. Within a few years it had killed a
    third or more of the population. Whole villages were abandoned. With workers suddenly scarce, those who
    survived were able to demand better pay.
  - >-
    When you pitch a tent, look for level ground away from dead branches. Clear any stones and point the door
    away from the wind. Push the pegs in at an angle and tighten the lines evenly. Store food in sealed
    containers so that animals are not attracted overnight.
  - >-
    Does anyone know a good way to stop a laptop from overheating? Mine gets too hot to touch whenever I join
    a video call. It is about five years old and the fan sounds like a hair dryer. I have already tried
    closing other programs and raising it off the desk.
  - >-
    Emperor penguins breed during the Antarctic winter. The female lays one egg and returns to the sea to
    feed. The male balances it on his feet for about two months, eating nothing at all. The birds huddle
    tightly and take turns on the cold outer edge.
  - >-
    The house had been empty for years, yet the piano was in tune. He pressed one key and then another, and
    dust rose in the evening light. Upstairs, a floorboard creaked. He told himself that old buildings always
    make noises, and then someone began to hum along.
  - >-
    Hi all, the water will be turned off in our building on Tuesday morning. Plumbers need to replace a valve
    in the basement. The work should take about 3 hours, so please fill a kettle beforehand. Run the cold tap
    for a minute once the supply comes back on.
  - >-
    Baseball games are divided into nine innings. Each team bats until three of its players are out. A run is
    scored when a player makes it around all the bases and back to home plate. If the score is level at the
    end, play continues into extra innings.
  - >-
    A web browser keeps copies of images and scripts in a cache. This makes pages load faster on your next
    visit. Occasionally an outdated copy causes a site to look broken or behave oddly. Clearing the cache and
    reloading the page will usually solve it.
  - >-
    Turnout in the local election was the highest in twenty years. Lines formed outside several polling
    stations before they opened. Housing and road repairs dominated the campaign, and two seats were decided
    by fewer than 100 votes. A recount is due on Friday.
  - >-
    Chocolate begins as the seeds inside a cacao pod. The beans are fermented, dried and roasted before being
    ground into a paste. Sugar and milk are added to soften the natural bitterness. Most of the world's crop
    is grown on small farms in West Africa.
  - >-
    There are good arguments on both sides of working from home. People save time on commuting and often find
    it easier to concentrate. On the other hand, new staff learn a lot by overhearing their colleagues. Many
    employers have settled on a mixture of the two.
  - >-
    Carbon dioxide traps some of the heat that the Earth gives off. Burning coal, oil and gas has raised its
    level in the air by about half since preindustrial times. Average temperatures have climbed as a result.
    Seas are rising as water warms and land ice melts.
  - >-
    The band came on forty minutes late, and all was forgiven by the second song. The singer's voice has grown
    rougher with age, which suits the material. The sound was muddy near the back of the hall. They closed
    with an acoustic number that had everyone singing.
  - >-
    The Inca ruled a vast empire along the Andes in the fifteenth century. Their roads crossed deep gorges on
    bridges woven from grass. Officials kept records with knotted cords. Terraces cut into the steep hillsides
    allowed them to grow potatoes and maize.
  - >-
    Label every box with its contents and the room it belongs in. Pack heavy things in small boxes and light
    things in large ones. Keep a separate bag for chargers, medicine and a change of clothes. On moving day,
    make the beds first, before you are too tired.
  - >-
    The robot had been told to water the garden, and nobody had told it to stop. Seasons passed and the roses
    climbed over the roof. It oiled its own joints and mended the hose with tape. When a stranger finally
    pushed open the gate, it offered her a pear.
  - >-
    We have received your warranty claim for the electric kettle. From your description, the switch appears to
    be faulty. Please stop using it and keep your receipt somewhere safe. A new one will be dispatched as soon
    as it is back in stock, probably early next week.
  - >-
    An exchange rate is the price of one currency in terms of another. When a currency weakens, imports cost
    more and exports become cheaper abroad. Travelers notice the change straight away. Large companies often
    sign contracts that fix a rate months in advance.
  - >-
    For anyone taking exams soon, here is what worked for me. I stopped rereading my notes and started testing
    myself with cards. Spacing the sessions over several weeks made things stick far better than cramming.
    Past papers under timed conditions were the other big help.
  - >-
    Sound travels as a wave of pressure through air, water or solids. Faster vibrations are heard as higher
    notes. Young people can detect a wider range of pitches than older adults can. In a vacuum there is
    nothing to carry the wave, so there is only silence.
  - >-
    Australia is home to many animals that live nowhere else. Kangaroos and koalas carry their young in
    pouches, while the platypus lays eggs. The continent has been isolated for tens of millions of years.
    Introduced foxes and rabbits have done great harm to native species.
  - >-
    The golfer began the last round three shots behind the leader. Birdies on the first two holes quickly
    closed the gap. She found a bunker at the seventeenth but rescued par with a long putt. A steady finish
    was enough to win the tournament by a single stroke.
  - >-
    Good morning, here is a short update on the kitchen project. The cabinets are in and the electrician
    finished yesterday. Unfortunately the countertop was cut to the wrong length, so we are waiting for
    another. We still expect to be done by the end of the month.
  - >-
    A spreadsheet formula recalculates whenever its inputs change. Put each assumption in its own cell instead
    of typing it into the formula. That way you can try different values in seconds. Freezing the top row
    keeps the headings in view as you scroll down.
  - >-
    The community theater will reopen in October after a long renovation. The seats have been replaced and
    there is now a lift to the balcony. Builders found posters from the 1920s behind a wall, and these will
    hang in the lobby. The first production will be a comedy.
  - >-
    Brush your teeth twice a day for about two minutes. Use a soft brush and small circles, paying attention
    to the line of the gums. Cleaning between the teeth removes what the bristles miss. Frequent sugary snacks
    do more harm than one dessert with a meal.
  - >-
    The cook tasted the soup and said nothing at all. The apprentice, who had been up since four, felt his
    ears grow hot. She took a second spoonful, added a few grains of salt and slid the pot back onto the
    flame. "Tomorrow," she said, "you can make it for the customers."
  - >-
    Ancient Athens let its male citizens vote directly on laws. The assembly met on a hillside, and many
    officials were chosen by lot. Women, foreigners and enslaved people had no say. Even so, the experiment
    has shaped political thinking for over two thousand years.
  - >-
    I wanted to like this budgeting app, but it tries to do too much. The charts are attractive and setup took
    only a few minutes. After that I was buried in reminders and offers to upgrade. In the end I went back to
    a notebook, which never asks me for a rating.
  - >-
    Dinosaurs dominated the land for well over 100 million years. Most of them died out about 66 million years
    ago, when an asteroid struck what is now Mexico. Fossils show that many had feathers. Modern birds are
    descended from one branch of the family.
  - >-
    Happy to help you plan a birthday party on a small budget. A picnic in the park costs very little and
    leaves room for games. Ask each guest to bring a dish instead of a present. It is worth having an indoor
    option ready, in case the weather turns.
  - >-
    Glass is made by melting sand with soda ash and limestone. While it is hot, it can be blown, pressed or
    drawn into sheets. Small amounts of metal give it color, such as the deep blue that comes from cobalt. Old
    bottles can be melted down again and again.
measuring:
  - >-
    Iceland lies in the North Atlantic, just south of the Arctic Circle. The island has many active volcanoes,
    and hot water from underground heats most of its homes. Few trees grow there. Nearly two thirds of the
    population lives in or around the capital.
  - >-
    We are sorry to hear that your printer is leaving streaks on the page. This usually means that some of the
    nozzles are blocked. Run the cleaning cycle from the maintenance menu and then print a test sheet. If the
    lines remain, the cartridge may need replacing.
  - >-
    The circus arrived in the night, as it did every autumn. By morning there were wagons all over the meadow
    and a smell of sawdust in the air. The twins pressed their faces to the fence. A tall woman on stilts bent
    down and asked whether they were looking for work.
  - >-
    To sew on a button, thread a needle and knot the two ends together. Push it up through the cloth and one
    of the holes, then down through the next. Repeat this about six times. Wind the thread around the stitches
    underneath and tie it off at the back.
  - >-
    The village post office will stay open through the winter after all. Managers had warned that heating
    bills might force it to close. A grant from a local charity will now cover the shortfall for 2 years.
    Saturday opening resumes in the first week of November.
  - >-
    A pension is a way of saving for the years after you stop working. Many employers add their own
    contribution to whatever you pay in. The money is normally locked away until you reach a certain age.
    People who change jobs often should keep track of their old plans.
  - >-
    Just set up my first aquarium and the water has gone cloudy. It has been running for four days with some
    gravel and a few plants, but no fish yet. The shop told me this is normal and will clear by itself. Should
    I change some of the water or leave it alone?
  - >-
    Every magnet has a north pole and a south pole. Opposite poles attract each other, while matching poles
    push apart. If you cut a magnet in half, you get two smaller magnets. A compass works because its needle
    lines up with the magnetic field of the planet.
  - >-
    The champion was knocked down in the second round but beat the count. He spent the next few minutes
    keeping his distance and working behind the jab. By the ninth, the challenger had a swollen eye and little
    left to give. All three judges scored the fight the same way.
  - >-
    This stroller folds with one hand, which is the main reason we chose it. It steers well on pavement and
    fits easily through shop doors. The basket underneath is too shallow for a proper load of groceries. After
    a year of daily use, nothing has broken.
  - >-
    The Panama Canal opened in 1914 after a decade of American construction. It spared vessels the long and
    dangerous voyage around the tip of South America. Locks lift them to an artificial lake and lower them
    again on the other side. A larger set was added in 2016.
  - >-
    Dear members, choir rehearsals start again on the first Monday in September. We will be learning four new
    pieces for the winter concert. Copies of the music will be handed out on the night, so please bring a
    pencil. We are especially short of tenors this year.
  - >-
    A compiler translates source code into instructions that a processor can run. It first checks that the
    program follows the rules of the language. Many mistakes are caught at this stage. It then rearranges the
    code to make it faster without changing what it does.
  - >-
    Hay fever is an allergic reaction to pollen in the air. It causes sneezing, a runny nose and itchy eyes,
    mostly in spring and summer. Showering after time outdoors can ease the symptoms. A pharmacist can suggest
    tablets or sprays that do not cause drowsiness.
  - >-
    Marrakesh stands on a plain to the north of the Atlas Mountains. Its old quarter is a maze of covered
    markets enclosed by red walls. At dusk, the main square fills with food stalls and musicians. Many
    traditional houses are built around a shaded courtyard.
  - >-
    Of course, here is an easy way to remember how leap years work. A year normally gets an extra day if it
    can be divided by 4. Century years are the exception, unless they can also be divided by 400. That is why
    2000 was a leap year and 1900 was not.
  - >-
    The thief had allowed herself six minutes inside the vault. Five of them were gone, and the drawer still
    would not move. She wiped her hands on her coat and tried to breathe slowly. Only then did she notice the
    small brass sign, which said to push.
  - >-
    A patent gives an inventor the right to stop others from using an idea. In return, the invention must be
    described in a public document. Protection generally lasts for 20 years from the date of filing. After
    that, anyone is free to make and sell the product.
  - >-
    Ballet began as an entertainment in the courts of Renaissance Italy. It was developed further in France,
    which is why the steps have French names. Dancers train for many years to make difficult movements look
    effortless. Dancing on the tips of the toes came much later.
  - >-
    Two of the region's largest dairies have agreed to merge. The combined firm will employ about 900 people
    and supply a fifth of the local cheese market. Regulators must still approve the deal. Unions have asked
    for a promise that neither plant will be shut.
  - >-
    Mushrooms are the fruiting bodies of much larger fungi. Most of the organism is a web of fine threads
    hidden in soil or wood. These threads break down dead material and return its nutrients to the ground. New
    colonies grow from spores carried on the wind.
  - >-
    To sharpen a knife on a stone, hold the blade at a shallow, steady angle. Draw it across the surface from
    heel to tip, using light pressure. Do the same number of strokes on each side. A good edge should slice
    through a sheet of paper without tearing it.
  - >-
    Your gym membership has been paused for two months, as you requested. You will keep your current rate when
    it starts again. Any classes that you had already booked have been canceled. If you would like to come
    back sooner, just speak to the staff at reception.
  - >-
    The shepherd counted the flock twice and came up one short both times. Fog was already sliding down from
    the ridge. He whistled, pulled his collar up and started back along the stone wall. It was always the same
    ewe, and she was never the least bit sorry.
  - >-
    A pair of beavers has been seen in the town's canal for the first time in decades. A jogger filmed them
    near the old mill early on Thursday. Wildlife officers say that their return is a sign of cleaner water.
    People are asked to watch quietly from a distance.
  - >-
    Saturn is the sixth planet from the Sun and the second largest. Its rings are made of countless pieces of
    ice, from specks to boulders. The planet itself is mostly hydrogen and helium. One trip around the Sun
    takes it a little over 29 years.
  - >-
    I have been tracing my family tree and have hit a wall around 1880. The parish records for that village
    were apparently lost. I have tried the census and old newspapers with no luck. Has anyone here found other
    sources that were worth the effort?
  - >-
    The pottery class was the best present I have had in years. Our teacher was patient and rescued several of
    my bowls from collapse. All the clay and glazes were included in the price. Wear old clothes, because you
    will be covered in mud by the end.
  - >-
    Gold was discovered in California in January 1848. Over the next few years, about 300,000 people arrived
    by land and sea. Few of the miners became rich, and merchants who sold them supplies often did better.
    Native communities suffered terribly from violence and disease.
  - >-
    Hello neighbor, I hope you do not mind a note about the hedge between our gardens. It has grown tall
    enough to shade our kitchen for most of the day. We would be glad to trim it ourselves and take away the
    cuttings. Would some time next month be all right?
  - >-
    A government bond is a loan made by investors to the state. The holder receives regular payments and gets
    the original sum back on a set date. Bonds can be sold before then. Their market price tends to fall when
    newer ones offer a better return.
  - >-
    In rugby, the ball may be carried or kicked forward but never passed forward. A try is worth five points
    in the union game. Each side has fifteen players, eight of whom pack down in the scrum. Matches are played
    in two halves of forty minutes.
  - >-
    Compression makes a file smaller by removing repetition. Some methods restore every byte exactly, which is
    essential for documents. Others throw away detail that people are unlikely to notice. That is how a long
    video can be streamed over a modest connection.
  - >-
    A rainbow appears when sunlight passes through drops of water. Each drop bends the light and reflects it
    back, spreading it into separate colors. The sun is always behind the person who sees it. In a double
    rainbow, the order of the outer band is reversed.
  - >-
    The clockmaker's shop was never quiet, not even at night. His widow kept every piece wound, though she had
    sold nothing since the funeral. One wet afternoon a child came in with a watch in a handkerchief. She
    meant to say no, but found herself reaching for the tools.
  - >-
    Fold a square of paper in half from corner to corner. Open it out and do the same in the other direction,
    pressing each crease with your thumbnail. These lines are the starting point for many origami models. Thin
    paper is easier to work with than card.
  - >-
    Work has begun on a skate park behind the leisure center. Teenagers helped to design the ramps after
    collecting 600 signatures in support. The site will have floodlights and a covered seating area. It should
    be ready in time for the summer holidays.
  - >-
    Bamboo is a kind of grass, although some species grow as tall as trees. Its hollow stems are light and
    remarkably strong. Builders in parts of Asia use them for scaffolding, floors and furniture. A grove
    regrows from its roots after it has been cut.
  - >-
    This podcast about maps is far more entertaining than it has any right to be. The two hosts clearly do
    their research and never talk over their guests. Episodes run for about 40 minutes. I could do with fewer
    adverts, but I have not missed one yet.
  - >-
    Braille is a system of raised dots that is read with the fingertips. Each character fits in a cell of six
    positions. It was devised in France in the 1820s by a student who had lost his sight as a child. It has
    since been adapted for music and mathematics.
